#pragma once

#include <deque>

#include "libpager/pack/cache.h"
#include "libpager/source/origins.h"
#include "libpager/transfer/transfer.h"

namespace libpager {

// It ends each warning about a cache.
inline constexpr const char* kPackAgain = "it is ignored until `pagerctl pack` is run again";

// The blocks that a model's tensors have in packed caches.
class CachedTensors {
 public:
  // Reads the caches' directories, and throws if one cannot be used.
  explicit CachedTensors(const Manifest& model);

  // Each block's tiles, as a tensor of its cache, in their order of use.
  const Manifest& stored() const { return stored_; }
  const CachedBlock& Block(TensorId stored) const { return *blocks_[stored]; }
  // Those of a tensor of the model, or none.
  const std::vector<TensorId>& StoredOf(TensorId tensor) const { return stored_of_[tensor]; }

 private:
  std::map<const File*, std::optional<Cache>> caches_;
  std::vector<const CachedBlock*> blocks_;
  std::vector<std::vector<TensorId>> stored_of_;
  Manifest stored_;
};

// A vbar's pages as its caches have them: for each an index in pinned memory, and tiles on the
// disk. No size or date proves that a cache matches its model, so a page is used only once the
// device has decoded it to the model's bytes. The pager's lock guards it.
class CachedPages {
 public:
  enum class State { kAbsent, kUnwanted, kWanted, kChecking, kChecked };

  struct Packed {
    State state = State::kAbsent;
    Bytes bytes = 0;
    std::span<std::byte> index;
    size_t tile_count = 0;
    std::vector<Segment> tiles;  // Of the stored tensors, with offsets from the end of the index.
  };

  // Throws if a cache cannot be used.
  CachedPages(const Manifest& model, const Layout& layout, HostPool& pool);

  bool empty() const { return !pinned_; }
  const Packed& operator[](PageId page) const { return pages_[page]; }
  // Adds what brings the page's packed form to `to`.
  void Describe(PageId page, Address to, Recipe& recipe) const;

  // Its next fill is to check it.
  void Want(PageId page) { pages_[page].state = State::kWanted; }
  // Where the device is to report on the page.
  std::byte* TallyOf(PageId page) const { return pinned_->data() + page * sizeof(PackTally); }
  void BeginCheck(PageId page, TransferPtr check);
  // Takes in the checks that have ended. If a page differs, no further ones are begun.
  void FinishChecks();
  // The oldest that has not been taken in, or null.
  TransferPtr unfinished_check() const { return checks_.empty() ? nullptr : checks_[0].second; }
  uint64_t checked_count() const { return checked_count_; }

  // These two need no lock. The second is the first stored tensor of a tensor of the model.
  HeldFiles& files() { return origins_.files(); }
  std::optional<TensorId> StoredOf(TensorId tensor) const;

 private:
  void Distrust(const Packed& wrong);

  Log& log_;
  const CachedTensors tensors_;
  Origins origins_;
  std::vector<Packed> pages_;
  std::optional<PinnedBuffer> pinned_;  // The tallies, and then the indexes.
  std::deque<std::pair<PageId, TransferPtr>> checks_;
  uint64_t checked_count_ = 0;
  bool is_distrusted_ = false;
};

}  // namespace libpager
