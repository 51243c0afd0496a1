#pragma once

#include "libpager/pack/device_encoder.h"
#include "libpager/source/overlays.h"
#include "libpager/source/packed_pages.h"
#include "libpager/source/pinned_pages.h"

namespace libpager {

// The packed forms of pages: in the model's caches until a page is edited, or else as the device
// makes them. Those may be in pinned memory, only on the device, or nowhere for the moment.
class PackedSource final : public Source {
 public:
  PackedSource(const Source& below, const Layout& layout, const Overlays& edits,
               PinnedPages& pinned)
      : below_(below),
        layout_(layout),
        edits_(edits),
        pinned_(pinned),
        forms_(layout.page_count()) {}

  // Unless the packed page is there already, it must be one that this CanBring.
  void Describe(const Request& request, Recipe& recipe) const override;

  // 0 if the page has no packed form.
  Bytes BytesOf(PageId page) const { return ShapeOf(page).bytes; }
  DeviceEncoder::Shape ShapeOf(PageId page) const;
  // Tells that form from every other of this model. It is 0 if nothing is known of the page.
  uint64_t ContentOf(PageId page) const { return IsCached(page) ? 1 + page : forms_[page].content; }
  bool CanBring(PageId page) const;
  // Changes whenever a form of the device's comes or goes.
  uint64_t version() const { return version_; }
  uint64_t cache_changes() const { return cache_changes_; }

  // The page's present bytes are being counted. Returns the number of their form.
  uint64_t BeginForm(PageId page);
  // Unless the page has changed since.
  void SetShape(PageId page, uint64_t content, DeviceEncoder::Shape shape);
  // When its bytes change.
  void Drop(PageId page);

  // Once, before the vbar's first pin.
  void UseCaches(std::unique_ptr<PackedPages> caches);
  Mappings GiveUpCaches();
  // These two need no lock. The caches outlast their use, for the reads that are queued.
  bool uses_caches() const { return uses_caches_; }
  PackedPages* caches() const { return caches_.get(); }

 private:
  struct Form {
    uint64_t content = 0;
    DeviceEncoder::Shape shape;
  };

  bool IsCached(PageId page) const;

  const Source& below_;
  const Layout& layout_;
  const Overlays& edits_;
  PinnedPages& pinned_;
  std::vector<Form> forms_;  // Of each page.
  uint64_t last_content_ = layout_.page_count();
  std::unique_ptr<PackedPages> caches_;
  std::atomic<bool> uses_caches_ = false;
  uint64_t version_ = 0;
  uint64_t cache_changes_ = 0;
};

}  // namespace libpager
