#include "libpager/plan/whole_weights.h"

#include "libpager/plan/host_plan.h"

namespace libpager {

std::vector<PageId> GatherResidents(const Plan& plan, const Layout& layout, const Cycle& cycle,
                                    const std::vector<bool>& is_indivisible) {
  std::vector<PageId> kept;
  if (plan.ring_slots == 0 || plan.resident_bytes == 0) return kept;
  // Weights that stream whole need a longer ring: one is filled while another is read.
  const Bytes spared = Less(plan.resident_bytes, layout.minimum_budget());
  std::vector<bool> is_counted(layout.page_count());
  std::vector<bool> is_kept(layout.page_count());
  Bytes offered = 0;
  Bytes taken = 0;
  for (const Use& use : cycle) {
    if (!is_indivisible[use.weight]) continue;
    const PageRange pages = layout.Pages(use.weight);
    Bytes needed = 0;
    for (PageId page = pages.begin; page < pages.end; ++page) {
      if (!is_counted[page] && plan.slots[page] >= plan.ring_slots) offered += layout.Size(page);
      is_counted[page] = true;
      if (!is_kept[page]) needed += layout.Size(page);
    }
    if (taken + needed > Portion(offered, spared, plan.resident_bytes)) continue;
    taken += needed;
    for (PageId page = pages.begin; page < pages.end; ++page) {
      if (!is_kept[page]) kept.push_back(page);
      is_kept[page] = true;
    }
  }
  return kept;
}

}  // namespace libpager
