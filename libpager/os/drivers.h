#pragma once

#include <string>
#include <vector>

#include "libpager/os/library.h"

namespace libpager {

// Where this system keeps a vendor's driver.
struct DriverLibrary {
  std::vector<std::string> names;    // Newest first.
  std::vector<std::string> folders;  // Tried after the system's own. Each ends in a separator.

  bool IsLoaded() const;
  // One that the process has comes first: a second would not know its streams.
  Library Load() const;
};

DriverLibrary CudaLibrary();
DriverLibrary HipLibrary();
// Has the calls of wddm_abi.h. It has no names where the system has no such kernel.
DriverLibrary DisplayLibrary();

}  // namespace libpager
