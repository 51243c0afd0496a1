#include "libpager/os/host_memory.h"

#include "libpager/os/windows/win32.h"

namespace libpager {

// Windows promises no more memory than RAM and the page file hold, however much RAM is free.
HostMemory ReadHostMemory() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (!GlobalMemoryStatusEx(&status)) return {};
  if (status.ullAvailPageFile < status.ullAvailPhys)
    return {status.ullAvailPageFile, "the commit limit", status.ullTotalPhys};
  return {status.ullAvailPhys, "what other programs use", status.ullTotalPhys};
}

}  // namespace libpager
