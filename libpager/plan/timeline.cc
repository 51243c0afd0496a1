#include "libpager/plan/timeline.h"

#include <algorithm>

namespace libpager {
namespace {

constexpr int kSteps = 3;  // The first fills the ring, and the second settles.

// Two pages that are needed in one slot at once cost a wait on the host and a new mapping.
constexpr Seconds kClash{1e-3};

}  // namespace

Seconds CopyTime(const Layout& layout, PageId page, const Pace& pace) {
  return Seconds(static_cast<double>(layout.Payload(page)) / pace.link_rate) + pace.copy_overhead;
}

Timeline Simulate(const Plan& plan, const Layout& layout, const Pace& pace) {
  const auto count = static_cast<int32_t>(pace.shares.size());
  Timeline timeline{.uses = std::vector<Interval>(count)};
  Seconds link_free{};
  for (int step = 0; step < kSteps; ++step) {
    // Uses not yet played hold their times from the step before, which is how `after` finds them.
    link_free -= timeline.step;
    for (Interval& use : timeline.uses) use.end -= timeline.step;
    timeline.copies.clear();
    Seconds now = pace.pause;
    auto fill = plan.fills.begin();
    for (int32_t use = 0; use < count; ++use) {
      const Seconds previous_end = now;
      for (; fill != plan.fills.end() && fill->first_use == use; ++fill) {
        if (!fill->streams()) continue;
        const Seconds slot_free = fill->after >= use
                                      ? previous_end + kClash
                                      : timeline.uses[(fill->after + count) % count].end;
        const Seconds start = std::max(link_free, slot_free);
        link_free = start + CopyTime(layout, fill->page, pace);
        timeline.copies.push_back({start, link_free});
        now = std::max(now, link_free);
      }
      timeline.uses[use].start = now;
      timeline.uses[use].end = now += pace.compute * pace.shares[use];
    }
    timeline.step = now;
  }
  return timeline;
}

Seconds SimulateFirstStep(const Plan& plan, const Layout& layout, const Pace& pace) {
  std::vector<Seconds> ends;
  std::vector<bool> copied(layout.page_count());
  Seconds now{};
  Seconds link_free{};
  auto fill = plan.fills.begin();
  for (int32_t use = 0; use < std::ssize(pace.shares); ++use) {
    const Seconds previous_end = now;
    for (; fill != plan.fills.end() && fill->first_use == use; ++fill) {
      if (copied[fill->page] && !fill->streams()) continue;
      copied[fill->page] = true;
      if (fill->after >= 0) {
        link_free =
            std::max(link_free, fill->after >= use ? previous_end + kClash : ends[fill->after]);
      }
      link_free += CopyTime(layout, fill->page, pace);
      now = std::max(now, link_free);
    }
    ends.push_back(now += pace.compute * pace.shares[use]);
  }
  return now;
}

}  // namespace libpager
