#pragma once

#include "libpager/plan/plan.h"

namespace libpager {

// A plan streams a part of nearly every weight. For weights that must be loaded whole if a part is,
// this gathers the room that it gives them into a few, spread through the step, and returns their
// pages.
std::vector<PageId> GatherResidents(const Plan& plan, const Layout& layout, const Cycle& cycle,
                                    const std::vector<bool>& is_indivisible);

}  // namespace libpager
