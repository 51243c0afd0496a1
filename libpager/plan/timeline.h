// The one model of a step, by which plans are searched, chosen and forecast.
#pragma once

#include <span>
#include <vector>

#include "libpager/plan/plan.h"

namespace libpager {

struct Pace {
  std::span<const double> shares;  // Of each use in the compute.
  Seconds compute{};               // Of a step with everything resident.
  double link_rate = 0;            // Bytes a second.
  Seconds pause{};                 // Between steps, when nothing is pinned.
  Seconds copy_overhead{};         // What each copy takes beside its bytes.
  double decoder_rate = 0;         // Of its output. Only a packed plan needs it.
};

struct Interval {
  Seconds start{};
  Seconds end{};
};

// A steady step. Times count from the end of the step before, so early copies start below zero.
struct Timeline {
  Seconds step{};
  std::vector<Interval> uses;
  std::vector<Interval> copies;  // Of each fill that crosses the link, in order.
};

// Plays a plan as the pager does: one copy at a time, each as soon as its slot is free.
Timeline Simulate(const Plan& plan, const Layout& layout, const Pace& pace);

// The same step's time alone, far sooner. `starts` is StartsOf(pace.shares).
Seconds SimulateStep(const Plan& plan, const Layout& layout, const Pace& pace,
                     std::span<const double> starts);

// How much of the compute comes before each use, and before the end.
std::vector<double> StartsOf(std::span<const double> shares);

// The step that starts with nothing on the device, and so copies the resident pages too.
Seconds SimulateFirstStep(const Plan& plan, const Layout& layout, const Pace& pace);

}  // namespace libpager
