#include "libpager/source/source_stack.h"

#include "libpager/os/parallel.h"

namespace libpager {

SourceStack::SourceStack(const Manifest& manifest, const Layout& layout, HostPool& pool,
                         std::shared_ptr<CacheClaim> claim)
    : manifest_(manifest),
      layout_(layout),
      pool_(pool),
      origins_(manifest, pool, std::move(claim)),
      pinned_(origins_, layout, pool),
      overlays_(pinned_, manifest, layout, pool),
      edits_(manifest, layout),
      packed_(overlays_, edits_, layout, pinned_),
      copies_(packed_, layout, pool) {
  for (PageId page = 0; origins_.bypasses_cache() && page < layout.page_count(); ++page)
    copies_.NoteChange(page);
  if (!origins_.bypasses_cache() && pool.lockable() > 0)
    tables_ = std::make_shared<TableCopies>(manifest, pool);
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

bool SourceStack::MayReadInPlace(TensorId id) const {
  if (edits_.Of(id) != nullptr) return false;
  if (!ReadsCopyOf(id)) return origins_.MayReadInPlace(id);
  return tables_ != nullptr && tables_->MayHold(id) &&
         (!overlays_.Touches(id) || overlays_.UnwrittenOf(id).empty());
}

std::optional<Address> SourceStack::AddressInPlace(TensorId id) {
  if (!ReadsCopyOf(id)) return origins_.AddressInPlace(id);
  return tables_->AddressOf(id, [&](HostSpan out) { ReadTable(id, out); });
}

// All of it is edited, or none.
void SourceStack::ReadTable(TensorId id, HostSpan out) const {
  std::vector<const Segment*> segments;
  for (const Segment& segment : layout_.segments()) {
    if (segment.tensor == id) segments.push_back(&segment);
  }
  for (const Segment* segment : segments) overlays_.AwaitLanding(*segment);
  ParallelFor(segments.size(), [&](size_t i) {
    const Segment& segment = *segments[i];
    const HostSpan part = out.subspan(segment.tensor_offset, segment.bytes);
    if (overlays_.Touches(id))
      return RunOnHost(DescribeForHost({&segment, 1}, segment.vbar_offset), part);
    ReadOrigin(manifest_.tensors()[id].origin, segment.tensor_offset, part);
  });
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
    edits_.Remove(overlay.segment->tensor);
    if (is_new) NoteNewSource(page);
  }
}

void SourceStack::FinishSpill(const Spill& spill) {
  if (overlays_.FinishSpill(spill)) NoteNewSource(layout_.PageAt(spill.segment->vbar_offset));
}

void SourceStack::DropCopiesOf(const Segment& segment) {
  const PageId page = layout_.PageAt(segment.vbar_offset);
  packed_.Drop(page);
  pinned_.Drop(page);
  if (tables_ != nullptr) tables_->Drop(segment.tensor);
  NoteNewSource(page);
}

std::vector<const Segment*> SourceStack::EditedSegmentsOf(std::span<const TensorId> tensors) const {
  std::vector<const Segment*> segments = overlays_.SegmentsOf(tensors);
  for (const RepeatableEdits::Ptr& edit : edits_.Of(tensors))
    segments.insert(segments.end(), edit->segments.begin(), edit->segments.end());
  return segments;
}

void SourceStack::Revert(std::span<const Segment* const> segments) {
  overlays_.Drop(segments);
  for (const Segment* segment : segments) {
    edits_.Remove(segment->tensor);
    DropCopiesOf(*segment);
  }
}

void SourceStack::AddEdit(std::span<const TensorId> tensors, RepeatableEdit::Apply apply) {
  for (const Segment* segment : edits_.Add(tensors, std::move(apply)).segments)
    DropCopiesOf(*segment);
}

Mappings SourceStack::BypassCache() {
  Mappings unused = origins_.BypassCache();
  unused.tables = std::move(tables_);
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
  tables_ = nullptr;
  return origins_.Close();
}

}  // namespace libpager
