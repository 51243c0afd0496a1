#pragma once

#include <string>

#include "libpager/base/units.h"

namespace libpager {

struct HostMemory {
  Bytes available = 0;  // Free or reclaimable, under the tightest limit. 0 if nothing can be read.
  std::string limit;    // What sets that limit: on Linux, a file.
  Bytes total = 0;      // Of the machine.

  bool is_limited_by_cgroup() const { return limit.find("cgroup") != limit.npos; }
};

HostMemory ReadHostMemory();

}  // namespace libpager
