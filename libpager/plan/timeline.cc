#include "libpager/plan/timeline.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace libpager {
namespace {

constexpr int kSteps = 3;  // The first fills the ring, and the second settles.

// Two pages that are needed in one slot at once cost a wait on the host and a new mapping.
constexpr Seconds kClash{1e-3};

// How far behind the unpaged program the uses run. They are numbered over all steps.
class Lag {
 public:
  Seconds latest() const { return changes_.back().second; }
  void Set(int64_t use, Seconds lag) { changes_.emplace_back(use, lag); }

  // Quick when each use that is asked for lies near the one before.
  Seconds At(int64_t use) {
    while (changes_[at_].first > use) --at_;
    while (at_ + 1 < changes_.size() && changes_[at_ + 1].first <= use) ++at_;
    return changes_[at_].second;
  }

 private:
  std::vector<std::pair<int64_t, Seconds>> changes_{{0, Seconds{}}};
  size_t at_ = 0;
};

// Its cost goes by the fills, unless the `uses` of the timeline are wanted.
Timeline Play(const Plan& plan, const Layout& layout, const Pace& pace,
              std::span<const double> starts, bool in_detail) {
  const int64_t count = std::ssize(pace.shares);
  Timeline timeline;
  Lag lag;
  Seconds link_free{};
  Seconds step_start{};
  for (int step = 0; step < kSteps; ++step, step_start += timeline.step) {
    const int64_t first = step * count;
    // The unpaged start of a use of this step, or if it is negative of the step before.
    const auto unpaged = [&](int64_t use) {
      const double in_step = use < 0 ? starts[use + count] - starts[count] : starts[use];
      return pace.compute * (step * starts[count] + in_step);
    };
    const bool noting = in_detail && step == kSteps - 1;
    lag.Set(first, lag.latest() + pace.pause);
    int64_t use = -1;
    Seconds previous_end{};
    for (const Fill& fill : plan.fills) {
      if (!fill.streams()) continue;
      if (std::exchange(use, fill.first_use) != fill.first_use)
        previous_end = unpaged(use) + lag.latest();
      Seconds slot_free{};
      if (fill.after >= use) {
        slot_free = previous_end + kClash;
      } else if (first + fill.after >= 0) {
        slot_free = unpaged(fill.after + 1) + lag.At(first + fill.after);
      }
      const Seconds start = std::max(link_free, slot_free);
      link_free = start + CopyTime(layout, fill.page, pace);
      if (link_free > unpaged(use) + lag.latest()) lag.Set(first + use, link_free - unpaged(use));
      if (noting) timeline.copies.push_back({start - step_start, link_free - step_start});
    }
    timeline.step = unpaged(count) + lag.latest() - step_start;
    for (use = 0; noting && use < count; ++use) {
      const Seconds shift = lag.At(first + use) - step_start;
      timeline.uses.push_back({unpaged(use) + shift, unpaged(use + 1) + shift});
    }
  }
  return timeline;
}

}  // namespace

Seconds CopyTime(const Layout& layout, PageId page, const Pace& pace) {
  return Seconds(static_cast<double>(layout.Payload(page)) / pace.link_rate) + pace.copy_overhead;
}

std::vector<double> StartsOf(std::span<const double> shares) {
  std::vector<double> starts(shares.size() + 1);
  std::partial_sum(shares.begin(), shares.end(), starts.begin() + 1);
  return starts;
}

Timeline Simulate(const Plan& plan, const Layout& layout, const Pace& pace) {
  return Play(plan, layout, pace, StartsOf(pace.shares), /*in_detail=*/true);
}

Seconds SimulateStep(const Plan& plan, const Layout& layout, const Pace& pace,
                     std::span<const double> starts) {
  return Play(plan, layout, pace, starts, /*in_detail=*/false).step;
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
