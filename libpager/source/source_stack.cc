#include "libpager/source/source_stack.h"

#include <algorithm>

namespace libpager {

SourceStack::SourceStack(const Manifest& manifest, const Layout& layout, HostPool& pool,
                         std::shared_ptr<CacheClaim> claim)
    : manifest_(manifest),
      layout_(layout),
      origins_(manifest, pool, std::move(claim)),
      pinned_(origins_, layout, pool),
      overlays_(pinned_, manifest, layout, pool),
      copies_(overlays_, layout, pool),
      packed_(copies_, layout, overlays_, pinned_) {
  for (PageId page = 0; origins_.bypasses_cache() && page < layout.page_count(); ++page)
    copies_.NoteChange(page);
}

Recipe SourceStack::DescribeForHost(std::span<const Segment> segments, Bytes start) const {
  Recipe recipe;
  overlays_.Describe(
      {layout_.PageAt(start), segments, Address{0} - start, /*stays=*/false, /*from_origin=*/true},
      recipe);
  return recipe;
}

const std::string& SourceStack::Label(PageId page) const {
  return manifest_.weights()[manifest_.tensors()[layout_.MainTensor(page)].weight].name;
}

std::vector<std::shared_ptr<Window>> SourceStack::AllWindows() const {
  std::vector<std::shared_ptr<Window>> all = origins_.windows().all();
  if (packed_.uses_caches())
    std::ranges::copy(packed_.caches()->origins().windows().all(), std::back_inserter(all));
  return all;
}

void SourceStack::NoteNewSource(PageId page) {
  ++version_;
  if (origins_.bypasses_cache()) copies_.NoteChange(page);
}

void SourceStack::Adopt(std::span<const Overlay> overlays, const FencePtr& written) {
  for (const Overlay& overlay : overlays) {
    const PageId page = layout_.PageAt(overlay.segment->vbar_offset);
    const bool is_new = overlays_.InRam(*overlay.segment) == nullptr;
    packed_.Drop(page);
    overlays_.Adopt(overlay, written);
    if (is_new) NoteNewSource(page);
  }
}

void SourceStack::FinishSpill(const Spill& spill) {
  if (overlays_.FinishSpill(spill)) NoteNewSource(layout_.PageAt(spill.segment->vbar_offset));
}

void SourceStack::Revert(std::span<const Segment* const> segments) {
  overlays_.Drop(segments);
  for (const Segment* segment : segments) {
    const PageId page = layout_.PageAt(segment->vbar_offset);
    packed_.Drop(page);
    pinned_.Drop(page);
    NoteNewSource(page);
  }
}

Mappings SourceStack::BypassCache() {
  Mappings unused = origins_.BypassCache();
  pinned_.Clear();
  for (PageId page = 0; page < layout_.page_count(); ++page) NoteNewSource(page);
  return unused;
}

Mappings SourceStack::Close() {
  for (PageId page = 0; page < layout_.page_count(); ++page) {
    packed_.Drop(page);
    copies_.Drop(page);
  }
  pinned_.Clear();
  overlays_.Clear();
  return origins_.Close();
}

}  // namespace libpager
