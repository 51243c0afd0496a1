# A cross compiler for Windows, and Wine to run what it makes. Sourced after toolchain.sh.

WINDOWS=$PWD/build/windows
WINDOWS_LINK="-static $WINDOWS/thread_start.o -Wl,--wrap=__gthr_win32_create"

export WINEPREFIX=$WINDOWS/wine WINEDEBUG=-all
# No installers or debugger, which would wait for a click. Python brings Microsoft's C runtime.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"

# Debian's own MinGW uses the old C runtime, and hangs in a DLL's semaphores.
need_cross_compiler() {
  need_packages wine wine64
  conda_forge "$WINDOWS/gcc" 'gxx_impl_win-64=15'
  local tool=$WINDOWS/gcc/bin/x86_64-w64-mingw32
  "$tool-g++" -O2 -fno-exceptions -c packaging/windows/thread_start.cc -o "$WINDOWS/thread_start.o"
  describe_toolchain "$WINDOWS" "$tool" "$WINDOWS_LINK" <<END
windres = '$tool-windres'
exe_wrapper = 'wine'
[host_machine]
system = 'windows'
cpu_family = 'x86_64'
cpu = 'x86_64'
endian = 'little'
END
  if [[ ! -d $WINEPREFIX ]]; then
    wine wineboot --init </dev/null >/dev/null 2>&1
    wine winecfg -v win10 </dev/null >/dev/null 2>&1
  fi
}
