#pragma once

#include <map>

#include "libpager/source/source.h"

namespace libpager {

// Pages that stream, in pinned memory, in the form in which they cross the link: raw, or packed.
// As a source it has the raw ones. Their bytes come from the device, so a raw copy has repeatable
// edits, and has the origin's bytes only where no edit hides them.
class PinnedPages final : public Source {
 public:
  static constexpr uint64_t kRaw = 0;

  struct PinnedPage {
    std::shared_ptr<HostBuffer> buffer;
    uint64_t content = kRaw;  // Or as PackedSource numbers it.
    std::shared_future<void> placing;
    bool is_filled = false;
  };

  PinnedPages(const Source& below, const Layout& layout, HostPool& pool)
      : below_(below), layout_(layout), pool_(pool) {}
  ~PinnedPages() { Clear(); }

  void Describe(const Request& request, Recipe& recipe) const override;

  // The size of a raw copy.
  Bytes RawBytes(PageId page) const;
  // Null unless it has room for the page in that form, whether or not that is filled.
  const PinnedPage* Find(PageId page, uint64_t content) const;
  bool Has(PageId page, uint64_t content) const;
  const std::map<PageId, PinnedPage>& all() const { return pages_; }
  Bytes bytes() const { return bytes_; }

  // Sets room aside for a page that has no copy, and has it placed in the background. Null
  // if the host budget or the pinning budget has none.
  const PinnedPage* Promise(PageId page, uint64_t content, Bytes bytes);
  // Unless that buffer has been dropped since.
  void NoteFilled(PageId page, const HostBuffer& buffer);
  void Drop(PageId page);
  void Clear();

 private:
  const Source& below_;
  const Layout& layout_;
  HostPool& pool_;
  std::map<PageId, PinnedPage> pages_;
  Bytes bytes_ = 0;
};

}  // namespace libpager
