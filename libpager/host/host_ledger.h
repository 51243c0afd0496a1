#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>

#include "libpager/base/mutex.h"
#include "libpager/base/range_set.h"
#include "libpager/model/manifest.h"

namespace libpager {

// Parts of files, in whole pages of the system. A byte that is named twice counts once.
class FileRanges {
 public:
  FileRanges() = default;
  explicit FileRanges(const Manifest& manifest);

  Bytes bytes() const;
  void Add(const FileRanges& others);
  // A part of a tensor, unless that is in no file.
  void Add(const Tensor& tensor, Bytes offset, Bytes bytes);
  void DropFromCache(const FileRanges& except) const;

 private:
  struct InFile {
    std::shared_ptr<const File> file;
    RangeSet ranges;
  };

  void Add(const std::shared_ptr<const File>& file, Bytes offset, Bytes bytes);

  std::map<const void*, InFile> files_;  // By their contents.
};

class CacheClaim;

// The RAM that is charged to a host budget. Thread-safe, and shared with whatever gives RAM back
// after its pager has gone.
class HostLedger : public std::enable_shared_from_this<HostLedger> {
 public:
  explicit HostLedger(Bytes limit) : limit_(limit) {}

  Bytes limit() const { return limit_; }
  Bytes taken() const { return taken_; }
  Bytes claimed() const { return claimed_; }  // The part of that in the page cache.
  Bytes peak() const { return peak_; }
  void SetLimit(Bytes limit) { limit_ = limit; }

  bool Take(Bytes bytes, bool may_overdraw = false);
  void GiveBack(Bytes bytes) { taken_ -= bytes; }

  // Null if there is no room for the part that no other claim has.
  std::shared_ptr<CacheClaim> Claim(const FileRanges& ranges);

 private:
  friend class CacheClaim;

  bool Charge(Bytes bytes, bool may_overdraw) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  FileRanges Claimed() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(const CacheClaim& claim);

  Mutex mutex_;
  std::atomic<Bytes> limit_;
  std::atomic<Bytes> taken_ = 0;
  std::atomic<Bytes> peak_ = 0;
  std::atomic<Bytes> claimed_ = 0;
  std::list<const CacheClaim*> claims_ ABSL_GUARDED_BY(mutex_);
};

// Room in the page cache for a model's files. Whatever maps them shares it.
class CacheClaim {
 public:
  CacheClaim(std::shared_ptr<HostLedger> ledger, FileRanges ranges)
      : ledger_(std::move(ledger)), ranges_(std::move(ranges)) {}
  ~CacheClaim() { ledger_->End(*this); }
  CacheClaim(const CacheClaim&) = delete;
  CacheClaim& operator=(const CacheClaim&) = delete;

  const FileRanges& ranges() const { return ranges_; }

  // The room is wanted for something else: when the claim ends, its bytes leave the cache.
  void Forfeit() { forfeited_ = true; }
  bool forfeited() const { return forfeited_; }

 private:
  const std::shared_ptr<HostLedger> ledger_;
  const FileRanges ranges_;
  std::atomic<bool> forfeited_ = false;
};

}  // namespace libpager
