#pragma once

#include "libpager/pack/device_encoder.h"
#include "libpager/source/cached_pages.h"
#include "libpager/source/overlays.h"
#include "libpager/source/pinned_pages.h"
#include "libpager/source/repeatable_edits.h"

namespace libpager {

// The packed forms of pages, as the device makes them. One may be in pinned memory, only on the
// device, or nowhere for the moment. If RAM has no room for it, the model's caches may stand in.
class PackedSource final : public Source {
 public:
  PackedSource(const Overlays& below, const RepeatableEdits& edits, const Layout& layout,
               PinnedPages& pinned)
      : below_(below),
        edits_(edits),
        layout_(layout),
        pinned_(pinned),
        forms_(layout.page_count()) {}

  // A packed page comes from its pinned copy if there is one, and else from the caches. If those
  // are yet to be checked, the page is filled raw and compared with them.
  void Describe(const Request& request, Recipe& recipe) const override;

  // 0 if the page has no packed form.
  Bytes BytesOf(PageId page) const { return forms_[page].shape.bytes; }
  // What to plan for. A packed slot may have to take the caches' form too. A page whose repeatable
  // edit has changed is expected to pack as it did, so that a new LoRA needs no new plan.
  Bytes RoomFor(PageId page) const;
  DeviceEncoder::Shape ShapeOf(PageId page) const { return forms_[page].shape; }
  // Tells that form from every other of this model. It is 0 if nothing is known of the page.
  uint64_t ContentOf(PageId page) const { return forms_[page].content; }
  bool HasCopy(PageId page) const;
  // Absent from the first edit of the page until a revert.
  CachedPages::State CacheStateOf(PageId page) const;
  // Changes whenever a form comes or goes.
  uint64_t version() const { return version_; }

  // The page's present bytes are being counted. Returns the number of their form.
  uint64_t BeginForm(PageId page);
  // Unless the page has changed since.
  void SetShape(PageId page, uint64_t content, DeviceEncoder::Shape shape);
  // When its bytes change.
  void Drop(PageId page);
  // When nothing is going to find out whether the expected forms come.
  void DropExpectations();

  // At most once.
  void UseCaches(std::unique_ptr<CachedPages> caches);
  // Null until then. It needs no lock.
  CachedPages* caches() const { return published_caches_; }

 private:
  struct Form {
    uint64_t content = 0;
    DeviceEncoder::Shape shape;
    Bytes room = 0;
  };

  const Overlays& below_;
  const RepeatableEdits& edits_;
  const Layout& layout_;
  PinnedPages& pinned_;
  std::vector<Form> forms_;  // Of each page.
  bool has_expectations_ = false;
  uint64_t last_content_ = 0;
  std::unique_ptr<CachedPages> caches_;
  std::atomic<CachedPages*> published_caches_ = nullptr;
  uint64_t version_ = 0;
};

}  // namespace libpager
