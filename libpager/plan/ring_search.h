#pragma once

#include "libpager/plan/ring.h"

namespace libpager {

// Tries rings for a cycle that does not fit in `units`, and returns the plan that is nearest its
// floor. The widest use must fit. With Fills::kInGraph, the link is taken to limit the step.
// Only kept pages can leave it with none.
std::optional<Plan> SearchRings(const Layout& layout, const RingPlanner& planner,
                                std::span<const double> shares, std::span<const double> starts,
                                uint32_t units, Fills fills);

}  // namespace libpager
