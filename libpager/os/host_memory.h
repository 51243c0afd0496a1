#pragma once

#include <filesystem>
#include <string>

#include "libpager/base/units.h"

namespace libpager {

struct HostMemory {
  Bytes available = 0;  // Free or reclaimable, under the tightest limit. 0 if nothing can be read.
  std::string limit;    // The file that sets that limit.
};

// Reads available RAM and the limits of this process's cgroup (v1 or v2) and of its ancestors.
HostMemory ReadHostMemory(const std::filesystem::path& root = "/");

}  // namespace libpager
