# For compilers other than the system's. Sourced after setup.sh.

# conda_forge FOLDER [OPTION...] PACKAGE...
conda_forge() {
  local folder=$1
  shift
  [[ ! -d $folder ]] || return 0
  if ! command -v micromamba >/dev/null; then
    say "micromamba is needed, to install $* from conda-forge"
    return 1
  fi
  say "installing with micromamba, into $folder: $*"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" \
    >/dev/null || { rm -rf "$folder" && return 1; }
}

# describe_library FOLDER NAME [LINK OPTIONS]
describe_library() {
  printf 'Name: %s\nDescription:\nVersion: 1\nLibs: %s\n' "$2" "${3:-}" >"$1/pkgconfig/$2.pc"
}

# describe_toolchain FOLDER PREFIX [LINK OPTIONS]: leaves FOLDER/toolchain.ini, for PREFIX-g++ and
# our dependencies. Standard input has more lines for it, which start in the section [binaries].
describe_toolchain() {
  local folder=$1 tool=$2 google=/usr/src/googletest name more
  more=$(cat)
  need_packages "${BUILD_PACKAGES[@]}" googletest
  mkdir -p "$folder"/{include,pkgconfig}

  # These are headers alone, so this machine's will do.
  ln -sfn -t "$folder/include" /usr/include/{absl,boost,CLI,fmt,nlohmann} \
    $google/googletest/include/gtest $google/googlemock/include/gmock
  if [[ ! -f $folder/libgtest.a ]]; then
    printf '#include "%s"\n' src/gtest-all.cc src/gmock-all.cc src/gtest_main.cc |
      "$tool-g++" -std=c++20 -x c++ -c - -o "$folder/gtest.o" -I$google/google{test,mock}{,/include}
    "$tool-ar" rcs "$folder/libgtest.a" "$folder/gtest.o"
  fi
  for name in absl_base CLI11 fmt nlohmann_json; do describe_library "$folder" $name; done
  for name in gtest gtest_main gmock; do describe_library "$folder" $name "$folder/libgtest.a"; done

  # Collecting garbage below 1.5 GB would take a fifth of the compiler's time.
  cat >"$folder/toolchain.new" <<END
[properties]
pkg_config_libdir = '$folder/pkgconfig'
[built-in options]
cpp_args = ['-isystem', '$folder/include', '-Wno-cpp', '--param=ggc-min-heapsize=1500000']
cpp_link_args = '${3:-}'
[binaries]
c = '$tool-gcc'
cpp = '$tool-g++'
ar = '$tool-ar'
strip = '$tool-strip'
pkgconfig = 'pkg-config'
$more
END
  # A new date would configure again.
  cmp -s "$folder"/toolchain.{new,ini} || mv "$folder"/toolchain.{new,ini}
}
