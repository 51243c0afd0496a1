#include "libpager/os/drivers.h"

#include "libpager/base/options.h"

namespace libpager {

DriverLibrary CudaLibrary() { return {{"libcuda.so.1"}}; }

DriverLibrary HipLibrary() {
  std::string root = "/opt/rocm";
  Override("ROCM_PATH", root, [](const char* text) { return text; });
  return {{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"},
          {root + "/lib/"}};
}

DriverLibrary DisplayLibrary() { return {}; }

}  // namespace libpager
