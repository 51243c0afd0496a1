# A cross compiler for Windows, and Wine to run what it makes. Sourced after setup.sh.

WINDOWS=$PWD/build/windows

export WINEPREFIX=$WINDOWS/wine WINEDEBUG=-all
# No installers or debugger, which would wait for a click. Python brings Microsoft's C runtime.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"

# conda_forge FOLDER [OPTION...] PACKAGE...
conda_forge() {
  local folder=$WINDOWS/$1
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

# Leaves $WINDOWS/cross.ini. Debian's own MinGW uses the old C runtime, and hangs in a DLL's semaphores.
need_cross_compiler() {
  need_packages "${BUILD_PACKAGES[@]}" googletest wine wine64
  conda_forge gcc 'gxx_impl_win-64=15'
  local tool=$WINDOWS/gcc/bin/x86_64-w64-mingw32 google=/usr/src/googletest name
  mkdir -p "$WINDOWS"/{include,pkgconfig}

  # These are headers alone, so this machine's will do.
  ln -sfn -t "$WINDOWS/include" /usr/include/{absl,boost,CLI,fmt,nlohmann} \
    $google/googletest/include/gtest $google/googlemock/include/gmock
  if [[ ! -f $WINDOWS/libgtest.a ]]; then
    printf '#include "%s"\n' src/gtest-all.cc src/gmock-all.cc src/gtest_main.cc |
      "$tool-g++" -std=c++20 -x c++ -c - -o "$WINDOWS/gtest.o" -I$google/google{test,mock}{,/include}
    "$tool-ar" rcs "$WINDOWS/libgtest.a" "$WINDOWS/gtest.o"
  fi
  for name in absl_base CLI11 fmt nlohmann_json gtest gtest_main gmock; do
    printf 'Name: %s\nDescription:\nVersion: 1\nLibs: %s\n' $name \
      "$([[ $name != g* ]] || echo "$WINDOWS/libgtest.a")" >"$WINDOWS/pkgconfig/$name.pc"
  done

  cat >"$WINDOWS/cross.new" <<END
[binaries]
c = '$tool-gcc'
cpp = '$tool-g++'
ar = '$tool-ar'
strip = '$tool-strip'
windres = '$tool-windres'
pkgconfig = 'pkg-config'
exe_wrapper = 'wine'
[properties]
pkg_config_libdir = '$WINDOWS/pkgconfig'
[built-in options]
cpp_args = ['-isystem', '$WINDOWS/include', '-Wno-cpp']
[host_machine]
system = 'windows'
cpu_family = 'x86_64'
cpu = 'x86_64'
endian = 'little'
END
  cmp -s "$WINDOWS"/cross.{new,ini} || mv "$WINDOWS"/cross.{new,ini}  # A new date would configure again.

  if [[ ! -d $WINEPREFIX ]]; then
    wine wineboot --init </dev/null >/dev/null 2>&1
    wine winecfg -v win10 </dev/null >/dev/null 2>&1
  fi
}
