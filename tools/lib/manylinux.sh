# The compiler and the Python of tools/test, and the wheel that it leaves. Sourced after toolchain.sh.
# With conda-forge's compiler for glibc 2.28, one build serves both the tests and a manylinux wheel.

MANYLINUX=$PWD/build/manylinux
TOOLCHAIN=()  # Meson's options for it.

# Sets TOOLCHAIN, and leaves build/venv.
need_compiler_and_python() {
  local python=python3
  if [[ $(uname -m) == x86_64 ]] && command -v micromamba >/dev/null; then
    need_manylinux_compiler
    python=$MANYLINUX/conda/bin/python
  else
    say "a wheel for glibc 2.28 takes micromamba on x86-64, so this one will need a newer glibc"
  fi
  [[ $(realpath -m build/venv/bin/python) == "$($python -c 'import os, sys
print(os.path.realpath(sys.executable))')" ]] || $python -m venv --clear build/venv
}

need_manylinux_compiler() {
  conda_forge "$MANYLINUX/conda" gxx_impl_linux-64=12 sysroot_linux-64=2.28 python=3.12
  rm -f "$MANYLINUX"/conda/lib/gcc/*/*/specs  # It would put this folder on every binary's run path.
  # Systems with that glibc have a libstdc++ without C++20.
  describe_toolchain "$MANYLINUX" "$MANYLINUX/conda/bin/x86_64-conda-linux-gnu" -static-libstdc++ </dev/null
  # The system's Google Benchmark finds its newer glibc when it runs.
  ln -sfn -t "$MANYLINUX/include" /usr/include/benchmark
  describe_library "$MANYLINUX" benchmark \
    "$(g++ -print-file-name=libbenchmark.so) -Wl,--allow-shlib-undefined"
  TOOLCHAIN=(--native-file "$MANYLINUX/toolchain.ini")
}

# As `pip install`, in a third of its time.
python_install() { build/venv/bin/uv pip install --quiet --system-certs --python build/venv "$@"; }

# need_python_packages REQUIREMENTS...
need_python_packages() {
  if [[ ! -x build/venv/bin/uv ]]; then
    say "installing into build/venv (about 5 GB): $*"
    build/venv/bin/pip install --quiet uv==0.14.0
  fi
  python_install "${@/#/--requirements=}"
}

# build_wheel [OPTION OF MESON...]: leaves one in build/, with the library and the tools from there.
build_wheel() {
  local options=("${TOOLCHAIN[@]}" --unity-size=100 -Dtools_from="$PWD/build" "$@")
  local PATH=$PWD/build/venv/bin:$PATH
  rm -f build/libpager-*linux*.whl build/wheel/*.whl
  pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheel . \
    -Cbuild-dir=build/wheel/build "${options[@]/#/-Csetup-args=}"
  # It refuses a wheel that needs more than its name would say.
  local platform=(--plat manylinux_2_28_x86_64 --only-plat)
  ((${#TOOLCHAIN[@]})) || platform=(--plat auto)
  quietly auditwheel repair --strip "${platform[@]}" --wheel-dir build build/wheel/*.whl
}
