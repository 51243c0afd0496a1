#include "libpager/plan/ring_search.h"

#include <algorithm>
#include <array>
#include <map>

#include "libpager/plan/timeline.h"

namespace libpager {
namespace {

// One plan serves every batch size, so it is judged at several ratios of compute time to link time.
struct Regime {
  double compute_over_link;
  double importance;
};
constexpr std::array kRegimes{Regime{0.25, 0.4}, Regime{1, 0.4}, Regime{2, 0.2}};

// A graph has one batch size and no host to wait for. With few rows, only the link can limit it.
constexpr std::array kDecodingGraph{Regime{0.25, 1}};

constexpr double kNominalLinkRate = 50e9;  // Only gives the fixed times here a scale.
constexpr Seconds kPause{2e-3};            // What a program takes to start its next step.

// A frame more often saves exactly what it costs, and rounding must not decide that.
constexpr double kTie = 1e-9;

// These leave slack for timing that the shares do not know. Staged reads need enough pages on their
// way to keep every reader busy, and remapping enough to cover its delay.
constexpr uint32_t kSmallestRing = 4;
constexpr uint32_t kSmallestHostRing = 12;

// The sizes of page, in units, that most of the model lies in.
std::vector<uint32_t> CommonestSizes(const Layout& layout) {
  constexpr size_t kMostSizes = 8;
  std::map<uint32_t, uint64_t> totals;
  for (PageId page = 0; page < layout.page_count(); ++page) {
    totals[layout.Units(page)] += layout.Units(page);
  }
  std::vector<uint32_t> sizes;
  sizes.reserve(totals.size());
  for (const auto& [size, total] : totals) sizes.push_back(size);
  std::ranges::stable_sort(sizes, std::greater(), [&](uint32_t size) { return totals[size]; });
  sizes.resize(std::min(sizes.size(), kMostSizes));
  return sizes;
}

class RingSearch {
 public:
  RingSearch(const Layout& layout, const RingPlanner& planner, std::span<const double> shares,
             std::span<const double> starts, uint32_t units, bool decoding_graph)
      : layout_(layout),
        planner_(planner),
        shares_(shares),
        starts_(starts),
        units_(units),
        excess_(planner.units_used() - units),
        regimes_(decoding_graph ? std::span<const Regime>(kDecodingGraph) : kRegimes),
        pause_(decoding_graph ? Seconds() : kPause) {}

  std::optional<Plan> AmongEqualPages(Fills fills) {
    StreamEverything(/*slot_units=*/1);
    const uint32_t smallest =
        fills == Fills::kByHost
            ? std::clamp(std::min(excess_ / 8, units_ / 4), kSmallestRing, kSmallestHostRing)
            : kSmallestRing;
    for (uint32_t ring = smallest; ring < units_ && CouldWin(ring - smallest);
         ring += 1 + ring / 8) {
      for (const uint32_t widest : {2 * ring, planner_.widest_use()}) {
        Try(ring, ring, {0, widest});
        if (widest >= planner_.widest_use()) break;
      }
    }
    return std::move(best_);
  }

  // Every slot of the ring is as large as the widest weight in it, and a narrow one wastes it.
  std::optional<Plan> AmongWholeWeights() {
    StreamEverything(planner_.widest_use());
    for (const uint32_t slot : CommonestSizes(layout_)) {
      // With one slot, copies and the kernels that read them would take turns.
      for (uint32_t ring = 2; ring <= units_ / slot && CouldWin(ring * slot);
           ring += 1 + ring / 4) {
        for (const uint32_t narrowest : {slot / 2, slot / 16, 0U}) {
          Try(ring, ring * slot, {narrowest, slot});
        }
      }
    }
    return std::move(best_);
  }

 private:
  // With no page kept it always works, and it is all that the tightest budgets allow.
  void StreamEverything(uint32_t slot_units) {
    if (planner_.kept_units() + planner_.widest_use() > units_) return;
    Consider(planner_.all_but_kept(), (units_ - planner_.kept_units()) / slot_units);
  }

  // Each unit of the ring is one more to stream, which alone would cost this much.
  bool CouldWin(uint32_t ring_units) const {
    return 1 + regimes_[0].importance * ring_units / excess_ <= best_slowness_;
  }

  void Try(uint32_t ring, uint32_t ring_units, RingPlanner::Widths widths) {
    if (const auto streamed = planner_.Spread(excess_ + ring_units, ring, widths)) {
      Consider(*streamed, ring);
    }
  }

  void Consider(const RingPlanner::Selection& streamed, uint32_t ring) {
    for (const auto laps : {RingPlanner::Laps::kEven, RingPlanner::Laps::kFull}) {
      Plan plan = planner_.Assemble(streamed, ring, laps);
      const double slowness = Slowness(plan);
      if (slowness > best_slowness_ - kTie) continue;
      best_slowness_ = plan.slowness = slowness;
      best_ = std::move(plan);
    }
  }

  // The step time over its floor, averaged over the regimes.
  double Slowness(const Plan& plan) const {
    const Seconds link(static_cast<double>(excess_ * layout_.unit_bytes()) / kNominalLinkRate);
    double slowness = 0;
    for (const auto& [compute_over_link, importance] : regimes_) {
      const Pace pace{shares_, link * compute_over_link, kNominalLinkRate,
                      std::min(pause_, link / 25)};
      slowness +=
          importance * SimulateStep(plan, layout_, pace, starts_) / std::max(link, pace.compute);
    }
    return slowness;
  }

  const Layout& layout_;
  const RingPlanner& planner_;
  const std::span<const double> shares_;
  const std::span<const double> starts_;
  const uint32_t units_;
  const uint32_t excess_;
  const std::span<const Regime> regimes_;
  const Seconds pause_;
  std::optional<Plan> best_;
  double best_slowness_ = std::numeric_limits<double>::infinity();
};

}  // namespace

std::optional<Plan> SearchRings(const Layout& layout, const RingPlanner& planner,
                                std::span<const double> shares, std::span<const double> starts,
                                uint32_t units, Fills fills) {
  RingSearch search(layout, planner, shares, starts, units, fills == Fills::kInGraph);
  return layout.has_whole_weights() ? search.AmongWholeWeights() : search.AmongEqualPages(fills);
}

}  // namespace libpager
