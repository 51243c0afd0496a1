#include "libpager/plan/plan.h"

#include <algorithm>

#include "libpager/plan/ring_search.h"
#include "libpager/plan/timeline.h"

namespace libpager {
namespace {

// With fewer rows, a GPU's time goes to reading the weight.
constexpr uint64_t kFewestRows = 256;

constexpr double kWorthNoReload = 1.02;

}  // namespace

Plan WithSizes(Plan plan, const Layout& layout) {
  plan.slot_bytes.resize(plan.slot_count);
  for (const Fill& fill : plan.fills) {
    Bytes& bytes = plan.slot_bytes[plan.slots[fill.page]];
    bytes = std::max(bytes, layout.Size(fill.page));
  }
  for (SlotId slot = 0; slot < plan.slot_count; ++slot) {
    (slot < plan.ring_slots ? plan.ring_bytes : plan.resident_bytes) += plan.slot_bytes[slot];
  }
  return plan;
}

bool AreFew(Rows rows) { return !rows.empty() && std::ranges::max(rows) <= kFewestRows; }

std::vector<double> ComputeShares(const Manifest& manifest, const Cycle& cycle, Rows rows) {
  std::vector<double> shares;
  double total = 0;
  for (const Use& use : cycle) {
    const auto bytes = static_cast<double>(manifest.weights()[use.weight].bytes + 1);
    const double passes = rows.empty() ? 0 : static_cast<double>(rows[use.weight]) / kFewestRows;
    total += shares.emplace_back(bytes * std::max(passes, 1.0));
  }
  for (double& share : shares) share /= total;
  return shares;
}

bool NeedsNewPlan(const Manifest& manifest, const Cycle& cycle, Rows planned, Rows now) {
  // Above the share of a language model's head, which has one row in a prompt and in decoding.
  constexpr double kLargestDrift = 0.08;
  const std::vector<double> before = ComputeShares(manifest, cycle, planned);
  const std::vector<double> after = ComputeShares(manifest, cycle, now);
  double drift = 0;
  double least = 0;
  double most = 0;
  for (size_t use = 0; use < cycle.size(); ++use) {
    drift += after[use] - before[use];
    least = std::min(least, drift);
    most = std::max(most, drift);
  }
  return most - least > kLargestDrift;
}

Plan MakePlan(const Manifest& manifest, const Layout& layout, const Cycle& cycle, uint32_t units,
              Fills fills, Rows rows, std::span<const PageId> kept,
              std::span<const PageId> resident) {
  const std::vector<double> shares = ComputeShares(manifest, cycle, rows);
  const std::vector<double> starts = StartsOf(shares);
  const RingPlanner planner(layout, cycle, starts, units, kept);
  if (planner.units_used() <= units) {
    const RingPlanner::Selection nothing(layout.page_count());
    return WithSizes(planner.Assemble(nothing, 0, RingPlanner::Laps::kEven), layout);
  }
  if (units < planner.widest_use()) return {.slots = std::vector(layout.page_count(), kNoSlot)};

  if (fills == Fills::kInGraph && !AreFew(rows)) fills = Fills::kDirect;
  std::optional<Plan> plan = SearchRings(layout, planner, shares, starts, units, fills);
  if (!plan) return MakePlan(manifest, layout, cycle, units, fills, rows);
  Plan best = WithSizes(std::move(*plan), layout);

  // The search needs some room to choose its ring and what streams, and with whole weights more.
  const Bytes most = Less(units * layout.unit_bytes(), 2 * best.ring_bytes + layout.Size(kept));
  for (const Bytes eighths : {8, 7, 6, 4}) {
    Bytes room = std::min(most, layout.Size(resident)) * eighths / 8;
    std::vector<PageId> more(kept.begin(), kept.end());
    for (const PageId page : resident) {
      if (layout.Size(page) > room || std::ranges::binary_search(kept, page)) continue;
      room -= layout.Size(page);
      more.push_back(page);
    }
    if (more.size() == kept.size()) break;
    plan = SearchRings(layout, RingPlanner(layout, cycle, starts, units, more), shares, starts,
                       units, fills);
    if (plan && plan->slowness <= best.slowness * kWorthNoReload)
      return WithSizes(std::move(*plan), layout);
  }
  return best;
}

Plan OnDemand(const Layout& layout, const Cycle& cycle) {
  Plan plan;
  std::vector<bool> is_there(layout.page_count());
  for (int32_t use = 0; use < std::ssize(cycle); ++use) {
    const PageRange pages = layout.Pages(cycle[use].weight);
    for (PageId page = pages.begin; page < pages.end; ++page) {
      if (is_there[page]) continue;
      is_there[page] = true;
      plan.fills.push_back({page, use, use, use - 1});
      plan.streamed_bytes += layout.Payload(page);
    }
  }
  return plan;
}

}  // namespace libpager
