#include "libpager/os/drivers.h"

#include "libpager/os/path.h"
#include "libpager/os/process.h"

namespace libpager {

DriverLibrary CudaLibrary() { return {{"nvcuda.dll"}}; }

// AMD's display driver puts a runtime in the system's folder, and its HIP SDK one under HIP_PATH.
DriverLibrary HipLibrary() {
  DriverLibrary library{{"amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"}};
  if (const std::optional<std::string> sdk = ReadVariable("HIP_PATH"); sdk && IsAbsolute(*sdk))
    library.folders.push_back(JoinPath(*sdk, "bin\\"));
  return library;
}

DriverLibrary DisplayLibrary() { return {{"gdi32.dll"}}; }

}  // namespace libpager
