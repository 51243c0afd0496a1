#pragma once

#include <span>
#include <vector>

#include "libpager/base/units.h"

namespace libpager {

struct Claim {
  int32_t priority = 0;
  Bytes minimum = 0;  // Less than this is of no use.
  Bytes wanted = 0;   // Nor is more than this.
};

// Gives each claim its minimum, by priority, while that lasts. The rest goes to the highest
// priority first; equals get equal amounts, and what one does not want goes to the others.
std::vector<Bytes> DivideBudget(Bytes budget, std::span<const Claim> claims);

}  // namespace libpager
