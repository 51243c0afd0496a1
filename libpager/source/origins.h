#pragma once

#include <map>

#include "libpager/source/constant.h"
#include "libpager/source/held_files.h"
#include "libpager/source/source.h"
#include "libpager/source/table_copies.h"
#include "libpager/source/windows.h"

namespace libpager {

// What a source no longer uses, though its queued copies may.
struct Mappings {
  std::shared_ptr<CacheClaim> claim;
  std::vector<std::shared_ptr<Window>> windows;
  std::shared_ptr<TableCopies> tables;
};

// The lowest source: the files, memory and callbacks that a manifest names. With a claim, the page
// cache holds its files, or all but some pages. Other reads go around the cache.
class Origins final : public Source {
 public:
  Origins(const Manifest& manifest, HostPool& pool, std::shared_ptr<CacheClaim> claim);

  void Describe(const Request& request, Recipe& recipe) const override;

  HeldFiles& files() { return files_; }  // Thread-safe.
  FileWindows& windows() { return windows_; }
  const FileWindows& windows() const { return windows_; }
  const std::shared_ptr<CacheClaim>& claim() const { return claim_; }
  bool bypasses_cache() const { return claim_ == nullptr; }
  bool MostlyStaged() const;

  // Whether the device will probably be able to read the tensor where it is, over the link.
  bool MayReadInPlace(TensorId id) const;
  // It may be slow, and needs a lease in place instead of the lock. Nothing if the driver refuses.
  std::optional<Address> AddressInPlace(TensorId tensor) const;

  // Of each page, whether the claim leaves it out. Empty if it leaves out none.
  const std::vector<bool>& uncached() const { return uncached_; }
  bool IsUncached(PageId page) const { return !uncached_.empty() && uncached_[page]; }
  // Returns the claim that it had.
  std::shared_ptr<CacheClaim> ExchangeClaim(std::shared_ptr<CacheClaim> claim,
                                            std::vector<bool> uncached);

  Mappings BypassCache();
  // It is of no use afterwards.
  Mappings Close() { return {std::move(claim_), windows_.GiveUp()}; }

 private:
  void OpenDirectFiles();

  const Manifest& manifest_;
  HostPool& pool_;
  HeldFiles files_;
  std::shared_ptr<CacheClaim> claim_;
  FileWindows windows_;
  std::vector<bool> uncached_;
  std::vector<bool> in_pinned_memory_;  // Of each tensor.
  std::optional<Constant> zeros_;
  std::map<const File*, std::shared_ptr<const DirectFile>> direct_files_;
};

}  // namespace libpager
