#include "libpager/paging/demand_cache.h"

#include <algorithm>

namespace libpager {

DemandCache::DemandCache(const Manifest& manifest, const Layout& layout)
    : layout_(layout), first_gap_(2 * manifest.weights().size()) {
  if (manifest.HasRoutedWeights()) heat_.emplace(layout.page_count());
}

void DemandCache::Touch(Page& page, uint32_t units, bool is_whole) {
  const Bytes room = units * layout_.unit_bytes();
  if (heat_ && page.last_pinned != pins_ && room < layout_.bytes()) {
    if (is_whole) {
      heat_->Count(page.id);
    } else {
      heat_->Touch(page.id, static_cast<uint32_t>(room * layout_.page_count() / layout_.bytes()));
    }
  }
  // Neighbours in one page are pinned one after the other, which says nothing of its next turn.
  if (const uint64_t gap = pins_ - page.last_pinned; page.last_pinned != 0 && gap > 1) {
    page.usual_gap = page.usual_gap == 0 ? gap : (3 * page.usual_gap + gap) / 4;
  }
  page.last_pinned = pins_;
}

double DemandCache::Worth(const Page& page) const {
  if (heat_) return heat_->Of(page.id);
  const uint64_t gap = page.usual_gap != 0 ? page.usual_gap : first_gap_;
  return -static_cast<double>(std::max(gap, pins_ - page.last_pinned));  // Its expected wait.
}

Frame* DemandCache::TakeNextVictim() {
  while (!next_victims_.empty()) {
    const auto [page, last_pinned] = next_victims_.front();
    next_victims_.pop_front();
    if (page->last_pinned == last_pinned && page->held && page->pins == 0 &&
        page->frame->slot == kNoSlot) {
      return page->frame;
    }
  }
  return nullptr;
}

}  // namespace libpager
