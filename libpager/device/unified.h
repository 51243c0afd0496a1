#pragma once

#include <algorithm>

#include "libpager/device/device.h"
#include "libpager/os/host_memory.h"

namespace libpager {

// An APU allocates either from what the firmware has set aside for it, or from RAM.
inline bool AllocatesFromRam(Bytes total, Bytes set_aside) { return set_aside < total / 10 * 9; }

// What a GPU that shares the host's RAM can really take. If all of RAM is its pool, some
// drivers count the page cache as taken, although Linux gives it up. Otherwise the driver's count
// holds too.
inline DeviceMemory UnifiedMemory(DeviceMemory reported, const HostMemory& host,
                                  bool counts_page_cache) {
  if (host.total == 0) return reported;
  const bool has_all_of_ram = counts_page_cache && reported.total >= host.total / 10 * 9;
  return {std::min(host.available, has_all_of_ram ? reported.total : reported.free),
          reported.total};
}

}  // namespace libpager
