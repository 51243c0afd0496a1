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
// cache holds all of its files. Without one, reads go around the cache.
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
  const TableCopies* tables() const { return tables_.get(); }

  // Whether the device will probably be able to read the tensor where it is, over the link.
  bool MayReadInPlace(TensorId id) const;
  // It may be slow, and needs a lease in place instead of the lock. Nothing if the driver refuses.
  std::optional<Address> AddressInPlace(TensorId tensor) const;

  Mappings BypassCache();
  // It is of no use afterwards.
  Mappings Close() { return {std::move(claim_), windows_.GiveUp(), std::move(tables_)}; }

 private:
  void OpenDirectFiles();

  const Manifest& manifest_;
  HostPool& pool_;
  HeldFiles files_;
  std::shared_ptr<CacheClaim> claim_;
  FileWindows windows_;
  std::shared_ptr<TableCopies> tables_;  // Null if it has no use for them.
  std::vector<bool> in_pinned_memory_;   // Of each tensor.
  std::optional<Constant> zeros_;
  std::map<const File*, std::shared_ptr<const DirectFile>> direct_files_;
};

}  // namespace libpager
