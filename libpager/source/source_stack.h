#pragma once

#include "libpager/source/host_copies.h"
#include "libpager/source/packed_source.h"

namespace libpager {

// One model's sources, from the top: copies of what is on disk, packed forms, edits, pinned copies,
// and origins. Changes go through it, so that each source learns of those below it. The pager's
// lock guards it.
class SourceStack {
 public:
  SourceStack(const Manifest& manifest, const Layout& layout, HostPool& pool,
              std::shared_ptr<CacheClaim> claim);

  void Describe(const Request& request, Recipe& recipe) const { copies_.Describe(request, recipe); }
  // For RunOnHost, into memory that begins at the vbar offset `start`.
  Recipe DescribeForHost(std::span<const Segment> segments, Bytes start) const;
  const std::string& Label(PageId page) const;
  // Changes whenever bytes come to have another source, but for pinned copies and packed forms.
  // A graph's stay until that changes.
  uint64_t version() const { return version_; }

  Origins& origins() { return origins_; }
  const Origins& origins() const { return origins_; }
  const Overlays& overlays() const { return overlays_; }
  const RepeatableEdits& edits() const { return edits_; }
  HostCopies& copies() { return copies_; }
  const HostCopies& copies() const { return copies_; }
  PinnedPages& pinned() { return pinned_; }
  const PinnedPages& pinned() const { return pinned_; }
  PackedSource& packed() { return packed_; }
  const PackedSource& packed() const { return packed_; }

  // Null if the page cache cannot hold the model, or nothing can be pinned.
  const TableCopies* tables() const { return tables_.get(); }

  // As Origins' are, for an edited table too.
  bool MayReadInPlace(TensorId id) const;
  std::optional<Address> AddressInPlace(TensorId id);
  // Whether that is in a pinned copy, and not in the file.
  bool ReadsCopyOf(TensorId id) const {
    return overlays_.Touches(id) || !pool_.link().device().info().registers_files;
  }

  // Whether a graph may decode the page. A later edit must reach it without a new capture.
  bool MayDecodeInGraph(PageId page) const {
    return packed_.HasCopy(page) && !overlays_.TouchesPage(page);
  }

  // Makes the overlays, which `written` ends the copies into, the source of their segments. They
  // replace repeatable edits, of which they must cover all.
  void Adopt(std::span<const Overlay> overlays, const FencePtr& written);
  Spill BeginSpill(const Segment& segment) { return overlays_.BeginSpill(segment); }
  void FinishSpill(const Spill& spill);
  // Those of the tensors' segments that are edited in either way.
  std::vector<const Segment*> EditedSegmentsOf(std::span<const TensorId> tensors) const;
  // Takes what that gave. No queued work may use them.
  void Revert(std::span<const Segment* const> segments);
  // The tensors must be unedited.
  void AddEdit(std::span<const TensorId> tensors, RepeatableEdit::Apply apply);

  Mappings BypassCache();
  // Lets go of all that it has in RAM, once no queued work uses any. It is of no use afterwards.
  Mappings Close();

 private:
  void NoteNewSource(PageId page);
  void DropCopiesOf(const Segment& segment);
  void ReadTable(TensorId id, HostSpan out) const;

  const Manifest& manifest_;
  const Layout& layout_;
  HostPool& pool_;
  Origins origins_;
  PinnedPages pinned_;
  Overlays overlays_;
  RepeatableEdits edits_;
  PackedSource packed_;
  HostCopies copies_;
  std::shared_ptr<TableCopies> tables_;
  uint64_t version_ = 0;
};

}  // namespace libpager
