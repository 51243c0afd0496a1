#pragma once

#include <list>

#include "libpager/base/background.h"
#include "libpager/base/options.h"
#include "libpager/device/lane.h"
#include "libpager/os/clock.h"

namespace libpager {

enum class Urgency { kDemand, kPrefetch };

// The way between host and device: the copy streams, and every wait for them. No wait here is
// endless unless the caller's own kernels are. Thread-safe.
class Link {
 public:
  // Marks a read or a registration as in progress, so that a stall can name it.
  class Reading {
   public:
    Reading(Link& link, const std::string& label);
    ~Reading();
    Reading(const Reading&) = delete;
    Reading& operator=(const Reading&) = delete;

   private:
    Link& link_;
    std::list<std::pair<Clock::time_point, const std::string*>>::iterator entry_;
  };

  Link(Device& device, Log& log, const Options& options);
  ~Link();

  Device& device() const { return device_; }
  Log& log() const { return log_; }
  Trace* trace() const { return trace_; }
  Seconds stall_limit() const { return stall_limit_; }
  EventPool& events() { return events_; }
  Stream demand_stream() const { return demand_.stream(); }

  // A demand has its own stream, so that it never queues behind prefetches.
  Lane::Queued Upload(Urgency urgency, const FenceSet& after, std::span<const Copy> copies,
                      const std::string& label);
  // The end of all that are queued.
  FenceSet Uploads();
  Lane::Queued Download(const FenceSet& after, std::span<const Copy> copies,
                        const std::string& label);

  // Only after StartDecoding. Prefetches are decoded on a further stream, beside later copies.
  void StartDecoding();
  Lane::Queued Decode(Urgency urgency, const FenceSet& after, const Decoding& job,
                      const std::string& label);

  // A fence of ours that stands for the caller's event as it is recorded now.
  FencePtr Relay(Event event);

  // Throw PAGER_ERROR_STALLED if any transfer stalls meanwhile.
  void Wait(const Fence& fence);
  void Wait(const FenceSet& fences);
  void ThrowIfStalled();
  Stall LongestStall();

  // For driver calls that wait until the device is idle.
  Background& slow_calls() { return slow_calls_; }

 private:
  void WatchForTrace();
  absl::InlinedVector<Lane*, 4> Lanes();

  Device& device_;
  Log& log_;
  const Seconds stall_limit_;
  Trace* const trace_;
  EventPool events_;
  Lane demand_;
  Lane prefetch_;
  Lane download_;
  const OwnedStream relay_;
  std::optional<Lane> decode_;
  std::atomic<Lane*> decode_lane_ = nullptr;  // Null until `decode_` is made.

  Mutex mutex_;
  std::list<std::pair<Clock::time_point, const std::string*>> reads_ ABSL_GUARDED_BY(mutex_);

  std::atomic<bool> watch_posted_ = false;
  std::atomic<bool> closing_ = false;
  Background watcher_;
  Background slow_calls_;
};

// Pinned host memory. No queued work may use it when it is destroyed.
class PinnedBuffer {
 public:
  PinnedBuffer(Link& link, Bytes bytes) : link_(link), data_(link.device().AllocatePinned(bytes)) {}
  ~PinnedBuffer() {
    link_.slow_calls().Post([&device = link_.device(), data = data_] { device.FreePinned(data); });
  }
  PinnedBuffer(const PinnedBuffer&) = delete;
  PinnedBuffer& operator=(const PinnedBuffer&) = delete;

  std::byte* data() const { return data_; }

 private:
  Link& link_;
  std::byte* data_;
};

}  // namespace libpager
