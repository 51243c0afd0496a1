#include "libpager/plan/timeline.h"

#include <absl/container/btree_map.h>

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

enum class Wanted { kFirstStep, kSteadyStep, kTimeline };

Seconds TimeOf(Bytes bytes, double rate) { return Seconds(static_cast<double>(bytes) / rate); }

// Its cost goes by the fills, unless the timeline is wanted.
Timeline Play(const Plan& plan, const Layout& layout, const Pace& pace,
              std::span<const double> starts, Wanted wanted) {
  const int64_t count = std::ssize(pace.shares);
  const bool is_cold = wanted == Wanted::kFirstStep;
  const int steps = is_cold ? 1 : kSteps;
  std::vector<bool> is_loaded(is_cold ? layout.page_count() : 0);
  absl::btree_map<std::pair<uint32_t, uint32_t>, Seconds> packed_slots_free;
  Timeline timeline;
  Lag lag;
  Seconds link_free{};
  Seconds step_start{};
  for (int step = 0; step < steps; ++step, step_start += timeline.step) {
    const int64_t first = step * count;
    // The unpaged start of a use of this step, or if it is negative of the step before.
    const auto unpaged = [&](int64_t use) {
      const double in_step = use < 0 ? starts[use + count] - starts[count] : starts[use];
      return pace.compute * (step * starts[count] + in_step);
    };
    const bool noting = wanted == Wanted::kTimeline && step == steps - 1;
    if (!is_cold) lag.Set(first, lag.latest() + pace.pause);
    const auto cross = [&](Bytes bytes, Seconds free) {
      const Seconds start = std::max(link_free, free);
      link_free = start + TimeOf(bytes, pace.link_rate) + pace.copy_overhead;
      if (noting) timeline.copies.push_back({start - step_start, link_free - step_start});
      return link_free;
    };
    int64_t use = -1;
    Seconds previous_end{};
    for (const Fill& fill : plan.fills) {
      if (!fill.streams() && (!is_cold || is_loaded[fill.page])) continue;
      if (is_cold) is_loaded[fill.page] = true;
      if (std::exchange(use, fill.first_use) != fill.first_use)
        previous_end = unpaged(use) + lag.latest();
      Seconds ready{};  // Its slot at first, and then its bytes.
      if (fill.after >= use) {
        ready = previous_end + kClash;
      } else if (first + fill.after >= 0) {
        ready = unpaged(fill.after + 1) + lag.At(first + fill.after);
      }
      if (plan.packed.empty() || plan.packed[fill.page].buffer == PackedPlace::kNoBuffer) {
        ready = cross(layout.Payload(fill.page), ready);
      } else {
        // The decoder takes the device from the model, and the link works beside both.
        const PackedPlace& place = plan.packed[fill.page];
        const Seconds decoding = TimeOf(layout.Payload(fill.page), pace.decoder_rate);
        if (const Bytes bytes = is_cold ? place.bytes : place.streamed_bytes) {
          Seconds& free = packed_slots_free[{place.buffer, place.index}];
          free = ready = std::max(ready, cross(bytes, free)) + decoding;
        }
        lag.Set(first + use, lag.latest() + decoding);
      }
      if (ready > unpaged(use) + lag.latest()) lag.Set(first + use, ready - unpaged(use));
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

std::vector<double> StartsOf(std::span<const double> shares) {
  std::vector<double> starts(shares.size() + 1);
  std::partial_sum(shares.begin(), shares.end(), starts.begin() + 1);
  return starts;
}

Timeline Simulate(const Plan& plan, const Layout& layout, const Pace& pace) {
  return Play(plan, layout, pace, StartsOf(pace.shares), Wanted::kTimeline);
}

Seconds SimulateStep(const Plan& plan, const Layout& layout, const Pace& pace,
                     std::span<const double> starts) {
  return Play(plan, layout, pace, starts, Wanted::kSteadyStep).step;
}

Seconds SimulateFirstStep(const Plan& plan, const Layout& layout, const Pace& pace) {
  return Play(plan, layout, pace, StartsOf(pace.shares), Wanted::kFirstStep).step;
}

}  // namespace libpager
