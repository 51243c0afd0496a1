#pragma once

#include "libpager/base/units.h"

namespace libpager {

// The device memory that a GPU's driver takes on our behalf, which counts against the budget: 8
// bytes of page table for each 4 KiB of registered host memory, and three granules for our streams
// and for the page tables of our own addresses. A budget for small models could not spare those
// three, so there they count as part of the context.
constexpr Bytes BookkeepingBytes(Bytes vbar_bytes, Bytes registered_bytes, Bytes granularity) {
  if (vbar_bytes < 512 * granularity) return 0;
  return RoundDown(registered_bytes / 512, granularity) + 3 * granularity;
}

}  // namespace libpager
