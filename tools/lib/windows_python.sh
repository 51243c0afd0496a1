# Windows' Python under Wine, and the wheel for it. Sourced after windows.sh.
# With QUICK=1 the extension is not optimized, and PyTorch is left out.

# python.exe ARGUMENT... It needs a pipe for its output. Without KMP_AFFINITY, PyTorch aborts in Wine.
windows_python() {
  KMP_AFFINITY=disabled env -u PYTHONDONTWRITEBYTECODE -u PYTHONPATH \
    timeout 3600 wine "$WINDOWS/python/python.exe" "$@" </dev/null 2>&1 | cat
  return "${PIPESTATUS[0]}"
}

windows_library() { "$WINDOWS/gcc/bin/x86_64-w64-mingw32-gcc" -shared -static "$@"; }

# The pip of a Python for this machine. That builds the wheel, and gives it its own version.
builder_pip() {
  PATH=$WINDOWS/builder/bin:$PATH PIP_ROOT_USER_ACTION=ignore \
    "$WINDOWS/builder/bin/python" -m pip --quiet "$@"
}

# need_windows_packages NAME: those of tests/windows/NAME.txt, in a folder of their own.
need_windows_packages() {
  local wanted=tests/windows/$1.txt folder=$WINDOWS/python/$1
  cmp -s "$wanted" "$folder/installed.txt" && return
  say "installing with pip, into $folder: $wanted"
  rm -rf "$folder"
  builder_pip install --no-compile --target "$folder" --platform win_amd64 --only-binary :all: \
    --no-deps -r "$wanted"
  cp "$wanted" "$folder/installed.txt"
}

need_windows_python() {
  conda_forge "$WINDOWS/python" --platform win-64 python=3.12
  conda_forge "$WINDOWS/builder" python=3.12 pip
  builder_pip install --constraint tests/release/requirements.txt meson meson-python nanobind
  need_windows_packages requirements
  if [[ -z ${QUICK:-} ]]; then
    need_windows_packages requirements-torch  # About 1 GB.
    builder_pip install huggingface_hub==2.9.0
    windows_library tests/windows/process_prng.c -o "$WINDOWS/python/bcryptprimitives.dll"
  fi
  local site=$WINDOWS/python/Lib/site-packages
  printf '%s\n' ../../requirements{,-torch} >"$site/requirements.pth"
  # Wine aborts in these, which the modules platform and shutil can do without.
  echo "import sys, _winapi; sys.modules['_wmi'] = None; vars(_winapi).pop('CopyFile2', None)" \
    >"$site/wine.pth"
}

# Leaves build/libpager-*-win_amd64.whl, with the library and pagerctl.exe of $WINDOWS/build.
build_windows_wheel() {
  # Meson cannot run Windows' Python, so this describes it (PEP 739). It reads one key with a hyphen.
  cat >"$WINDOWS/python/build-details.json" <<END
{
  "schema_version": "1.0",
  "base_prefix": ".",
  "platform": "win-amd64",
  "language": {"version": "3.12"},
  "implementation": {"name": "cpython"},
  "abi": {"flags": [], "extension_suffix": ".cp312-win_amd64.pyd", "stable_abi_suffix": ".pyd"},
  "libpython": {
    "dynamic": "python312.dll",
    "dynamic-stableabi": "$WINDOWS/python/python3.dll",
    "link_extensions": true
  },
  "c_api": {"headers": "include"}
}
END
  printf "[binaries]\npython = '%s'\n" "$WINDOWS/builder/bin/python" >"$WINDOWS/python.ini"
  local options=(--cross-file="$WINDOWS"/{toolchain,python}.ini --unity-size=100
    -Dpython.build_config="$WINDOWS/python/build-details.json" -Dtools_from="$WINDOWS/build"
    -Doptimization="$([[ -n ${QUICK:-} ]] && echo 0 || echo 3)" -Dcpp_link_args="-s $WINDOWS_LINK")
  [[ -z ${CI:-} ]] || options+=(-Dwerror=true)
  # Its symbols would be most of the wheel.
  "$WINDOWS/gcc/bin/x86_64-w64-mingw32-strip" "$WINDOWS/build/tools/pagerctl/pagerctl.exe"
  rm -f build/libpager-*-win_amd64.whl
  _PYTHON_HOST_PLATFORM=win-amd64 builder_pip wheel --no-deps --no-build-isolation \
    --wheel-dir build . -Cbuild-dir="$WINDOWS/wheel" "${options[@]/#/-Csetup-args=}"
}

# Stand-ins for the CUDA runtime, and for PyTorch's library that allocates through it.
build_allocating_libraries() {
  local folder=$WINDOWS/allocating source=tests/programs/allocator_user.c
  mkdir -p "$folder"
  cp "$WINDOWS/build/tests/sim/nvcuda.dll" "$folder"
  windows_library $source -DSTAND_IN_RUNTIME "$folder/nvcuda.dll" -o "$folder/runtime.dll" &&
    windows_library $source "$folder/runtime.dll" -o "$folder/user.dll"
}

# Prints its folder, or nothing if it cannot be had.
download_gpt2() {
  "$WINDOWS/builder/bin/python" -c 'import sys, huggingface_hub
files = ["config.json", "model.safetensors"]
print(huggingface_hub.snapshot_download(
    "openai-community/gpt2", allow_patterns=files, local_dir=sys.argv[1]))' "$WINDOWS/gpt2" 2>/dev/null
}

# test_windows_wheel [ARGUMENT OF PYTEST...]. Leaves its report in $WINDOWS/pytest.xml.
test_windows_wheel() {
  local wheel=(build/libpager-*-win_amd64.whl) tests=(tests/windows tests/python/test_package.py) gpt2=
  build_allocating_libraries || return
  windows_python -m pip install --quiet --no-index --no-deps --force-reinstall \
    --no-warn-script-location "${wheel[0]}" || return
  if [[ -n ${QUICK:-} ]]; then
    tests+=(--ignore=tests/windows/test_windows_pytorch.py)
  else
    gpt2=$(download_gpt2) || true
    # Those that are left out take minutes in Wine, or download.
    tests=(tests/windows tests/python --ignore=tests/python/test_{distributed,pretrained,pytorch_samples}.py)
  fi
  (($# == 0)) || tests=("$@")
  PAGER_TEST_WHEEL=Z:$PWD/${wheel[0]} PAGER_TEST_ALLOCATING=Z:$WINDOWS/allocating \
    PAGER_TEST_GPT=${gpt2:+Z:$gpt2} OMP_NUM_THREADS=1 \
    windows_python -m pytest --quiet -p no:cacheprovider --junitxml="Z:$WINDOWS/pytest.xml" "${tests[@]}"
}
