#pragma once

#include <span>
#include <vector>

#include "libpager/model/manifest.h"

namespace libpager {

// One pin of one weight in a step.
struct Use {
  WeightId weight = 0;
  bool joins_previous = false;  // Pinned by the same call as the use before it.
  uint32_t held_over = 0;       // How many later uses are pinned before it is unpinned.

  bool operator==(const Use&) const = default;
};

// The uses of one step, in order. Empty if the pins have no cycle.
using Cycle = std::vector<Use>;

// Each weight pinned and unpinned by itself.
Cycle OneAtATime(std::span<const WeightId> order);

// The cycle that repeats, at least twice, over the longest end of `history`, or none if that end is
// shorter than `shortest_run`. It starts at its lowest weight, where a step is likely to.
Cycle FindCycle(std::span<const Use> history, size_t shortest_run);

// The uses before `history` began again from its start. Empty if it has not.
Cycle FindFirstPass(std::span<const Use> history, size_t shortest_pass, size_t shortest_repeat);

}  // namespace libpager
