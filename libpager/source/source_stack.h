#pragma once

#include "libpager/source/host_copies.h"
#include "libpager/source/packed_source.h"

namespace libpager {

// One model's sources, from the top: packed forms, copies of what is on disk, edits, pinned copies,
// and origins. Changes go through it, so that each source learns of those below it. The pager's
// lock guards it.
class SourceStack {
 public:
  SourceStack(const Manifest& manifest, const Layout& layout, HostPool& pool,
              std::shared_ptr<CacheClaim> claim);

  void Describe(const Request& request, Recipe& recipe) const { packed_.Describe(request, recipe); }
  // For RunOnHost, into memory that begins at the vbar offset `start`.
  Recipe DescribeForHost(std::span<const Segment> segments, Bytes start) const;
  const std::string& Label(PageId page) const;
  // Changes whenever bytes come to have another source, but for pinned copies and what the device
  // has packed. A graph's stay until that changes.
  uint64_t version() const { return version_ + packed_.cache_changes(); }

  Origins& origins() { return origins_; }
  const Origins& origins() const { return origins_; }
  const Overlays& overlays() const { return overlays_; }
  HostCopies& copies() { return copies_; }
  PinnedPages& pinned() { return pinned_; }
  const PinnedPages& pinned() const { return pinned_; }
  PackedSource& packed() { return packed_; }
  const PackedSource& packed() const { return packed_; }

  // Those of the model's files and of its packed caches.
  std::vector<std::shared_ptr<Window>> AllWindows() const;
  bool MayReadInPlace(TensorId id) const {
    return !overlays_.Touches(id) && origins_.MayReadInPlace(id);
  }

  // Whether a graph may decode the page. A later edit must reach it without a new capture.
  bool MayDecodeInGraph(PageId page) const {
    return packed_.CanBring(page) && !overlays_.TouchesPage(page);
  }

  // Makes the overlays, which `written` ends the copies into, the source of their segments.
  void Adopt(std::span<const Overlay> overlays, const FencePtr& written);
  Spill BeginSpill(const Segment& segment) { return overlays_.BeginSpill(segment); }
  void FinishSpill(const Spill& spill);
  // No queued work may use them.
  void Revert(std::span<const Segment* const> segments);

  Mappings BypassCache();
  // Lets go of all that it has in RAM, once no queued work uses any. It is of no use afterwards.
  Mappings Close();

 private:
  void NoteNewSource(PageId page);

  const Manifest& manifest_;
  const Layout& layout_;
  Origins origins_;
  PinnedPages pinned_;
  Overlays overlays_;
  HostCopies copies_;
  PackedSource packed_;
  uint64_t version_ = 0;
};

}  // namespace libpager
