#pragma once

#include <map>

#include "libpager/device/link.h"
#include "libpager/host/host_ledger.h"

namespace libpager {

using HostSpan = std::span<std::byte>;

// Pinned host memory that is reused, since the driver frees it only when the device is idle. Room
// is promised at once, and found later by a thread that may wait. Thread-safe.
class HostArena {
 public:
  HostArena(Link& link, std::shared_ptr<HostLedger> ledger)
      : link_(link), ledger_(std::move(ledger)) {}
  ~HostArena();

  // The step in which it takes from the ledger.
  Bytes granule() const;

  // RAM that it has, and has promised to nobody.
  Bytes IdleBytes();

  // Gives back, in the background, the slabs that nothing uses.
  void Trim();

 private:
  friend class HostBuffer;

  struct Slab {
    Bytes bytes;
    RangeSet free;  // By offset.
  };

  struct Cooling {
    std::vector<HostSpan> spans;
    FenceSet work;
  };

  bool Promise(Bytes bytes, bool may_overdraw);
  void Place(Bytes bytes, std::vector<HostSpan>& spans);
  void Release(Bytes bytes, Cooling cooling);

  void Grow(Bytes bytes);
  FencePtr Reap() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  HostSpan TakeSpan(Bytes most) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeSlab(std::byte* data, Bytes bytes);

  Link& link_;
  const std::shared_ptr<HostLedger> ledger_;

  Mutex placing_;  // Taken before `mutex_`, and held while a slab or a fence is awaited.
  Mutex mutex_;
  // Neither of the last two is ever above the first, so every promise can be kept.
  Bytes charged_ ABSL_GUARDED_BY(mutex_) = 0;
  Bytes promised_ ABSL_GUARDED_BY(mutex_) = 0;
  Bytes allocated_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::byte*, Slab> slabs_ ABSL_GUARDED_BY(mutex_);
  std::list<Cooling> cooling_ ABSL_GUARDED_BY(mutex_);
};

// Whole blocks of an arena, not all in one piece. They are reused once it has been destroyed and
// the work that guards them has finished. Thread-safe.
class HostBuffer {
 public:
  // Null if the budget has no room. `tally` counts its bytes while it lives.
  static std::shared_ptr<HostBuffer> Promise(HostArena& arena, Bytes bytes,
                                             std::atomic<Bytes>& tally, bool may_overdraw = false);
  ~HostBuffer();

  Bytes bytes() const { return bytes_; }

  // Finds its memory, unless that has been done. It may wait for copies that are queued.
  void Place();
  bool is_placed() const { return is_placed_; }

  // The memory of a part of it, once it is placed.
  std::vector<HostSpan> Spans(Bytes offset, Bytes bytes) const;
  void AddCopies(Bytes offset, Bytes bytes, Address device, std::vector<Copy>& copies) const;

  void Guard(const FencePtr& work);

 private:
  HostBuffer(HostArena& arena, std::atomic<Bytes>& tally) : arena_(arena), tally_(tally) {}

  HostArena& arena_;
  std::atomic<Bytes>& tally_;
  Bytes bytes_ = 0;
  Mutex placing_;
  std::vector<HostSpan> spans_;
  std::atomic<bool> is_placed_ = false;
  Mutex mutex_;
  FenceSet work_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace libpager
