#pragma once

#include "libpager/source/source.h"

namespace libpager {

// The copies in RAM of pages that the source below reads from disk, raw or packed. It keeps those
// it is told to.
class HostCopies final : public Source {
 public:
  enum class Keep { kLocked, kCached, kForOneFill };

  HostCopies(const Source& below, const Layout& layout, HostPool& pool)
      : below_(below), layout_(layout), pool_(pool), copies_(layout.page_count()) {}

  void Describe(const Request& request, Recipe& recipe) const override;
  // After these have been described for a fill of the page.
  void NoteFill(PageId page, std::span<const Read> reads);
  // When some of its bytes come to have another source below. Its copy is then a raw one.
  void NoteChange(PageId page) { Reset(page, /*is_packed=*/false); }
  // The form in which the page is read from now on.
  void SetPacked(PageId page, bool is_packed);

  // What the page takes on the disk, if it is read around the page cache.
  Bytes FileBytes(PageId page) const { return copies_[page].bytes; }
  bool Has(PageId page) const;
  bool IsKept(PageId page) const { return Has(page) && !copies_[page].for_one_fill; }
  // Returns false if there is no room.
  bool Start(PageId page, Keep keep, Urgency urgency, const std::string& label);
  void Drop(PageId page);

  Bytes kept_bytes() const { return locked_bytes_ + cached_bytes_; }
  Bytes locked_bytes() const { return locked_bytes_; }
  Bytes disk_bytes() const { return disk_bytes_; }

 private:
  struct PageCopy {
    std::vector<Blocks> runs;
    Bytes bytes = 0;
    bool is_packed = false;
    std::shared_ptr<LockedCopy> locked;
    std::shared_ptr<CachedCopy> cached;
    bool for_one_fill = false;
  };

  void Reset(PageId page, bool is_packed);

  const Source& below_;
  const Layout& layout_;
  HostPool& pool_;
  std::vector<PageCopy> copies_;  // Of each page.
  Bytes locked_bytes_ = 0;
  Bytes cached_bytes_ = 0;
  Bytes disk_bytes_ = 0;
};

}  // namespace libpager
