#pragma once

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <memory>

#include "libpager/device/device.h"

namespace libpager {

class EventPool;

// A point in a stream: an event that is recorded once. It outlives the stream. Thread-safe.
class Fence {
 public:
  // One that was deferred covers all that is queued while it is open. It is recorded when it is
  // first sealed, asked or waited for. A failed seal is retried.
  bool is_open() const { return open_; }
  void Seal() const;

  // Asks the device, unless it has said yes before.
  bool Done() const;
  bool KnownDone() const { return done_.load(std::memory_order_acquire); }

  // Holds back the work queued on `stream` from now on.
  void HoldBack(Stream stream) const;

  bool IsOn(uint64_t stream_id) const { return stream_ != kUnknownStream && stream_ == stream_id; }
  bool SharesStream(const Fence& other) const { return IsOn(other.stream_); }
  // A fence that is yet to be recorded is later than any that has been.
  bool IsLaterThan(const Fence& other) const { return sequence_ > other.sequence_; }

 private:
  friend class EventPool;
  friend void intrusive_ptr_add_ref(const Fence* fence) {
    fence->owners_.fetch_add(1, std::memory_order_relaxed);
  }
  friend void intrusive_ptr_release(const Fence* fence) {
    if (fence->owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) fence->Recycle();
  }

  explicit Fence(EventPool& pool);
  void Recycle() const;

  EventPool& pool_;
  const Event event_;
  mutable Fence* next_spare_ = nullptr;
  mutable std::atomic<uint32_t> owners_ = 0;
  Stream deferred_on_{};
  uint64_t stream_ = kUnknownStream;
  mutable std::atomic<uint64_t> sequence_ = 0;
  mutable std::atomic<bool> done_ = false;
  mutable std::atomic<bool> open_ = false;
  mutable std::atomic<bool> unrecorded_ = false;
};

using FencePtr = boost::intrusive_ptr<const Fence>;

// Keeps fences for reuse, so that a steady step creates none. It must outlive them.
class EventPool {
 public:
  explicit EventPool(Device& device) : device_(device) {}
  ~EventPool();

  // Records on one stream must not race, since their order decides which fence covers which.
  FencePtr Record(Stream stream);
  // For a stream that outlives the fence.
  FencePtr Defer(Stream stream);

 private:
  friend class Fence;

  boost::intrusive_ptr<Fence> Take(Stream stream);

  Device& device_;
  std::atomic<uint64_t> records_ = 0;
  Mutex sealing_;
  SpinLock mutex_;
  Fence* spare_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

// Work that something must wait for: the latest fence of each stream. Not thread-safe.
class FenceSet {
 public:
  void Add(const FencePtr& fence);
  void Add(const FenceSet& others);
  void Clear() { fences_.clear(); }

  // Forgets the fences that are done. Returns one that is not, or null.
  FencePtr Prune();

  bool empty() const { return fences_.empty(); }
  auto begin() const { return fences_.begin(); }
  auto end() const { return fences_.end(); }

 private:
  absl::InlinedVector<FencePtr, 2> fences_;
};

}  // namespace libpager
