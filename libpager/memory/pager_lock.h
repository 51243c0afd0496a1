#pragma once

#include <absl/functional/function_ref.h>

#include "libpager/memory/frame.h"

namespace libpager {

// The one lock of a pager's page table. Nothing waits under it, plans, or makes a slow call to the
// driver: a call that meets an obstacle drops it, deals with that, and tries again.
class ABSL_LOCKABLE PagerLock {
 public:
  using Attempt = absl::FunctionRef<Obstacle()>;

  explicit PagerLock(Link& link) : link_(link) {}

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    deferred_.empty() ? mutex_.unlock() : UnlockAndRunDeferred();
  }

  // Under the lock: has this thread do the work as soon as it has let go. It must not throw.
  void Defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  bool has_deferred() const { return !deferred_.empty(); }

  // Calls `attempt` under the lock until it meets no obstacle. Waits for the device are counted in
  // `waits`, if that is given.
  void Overcome(Attempt attempt, uint64_t* waits = nullptr, std::string_view label = {});
  // The same for giving things back, which goes on if the device is lost meanwhile.
  void OvercomeEvenIfLost(Attempt attempt, uint64_t* waits = nullptr);

  // These two are called without the lock.
  void Wait(const Obstacle& obstacle, std::string_view label);
  void Wait(const FenceSet& fences, uint64_t& waits, std::string_view label);

  // Under the lock: the waits that were counted nowhere else.
  uint64_t waits() const { return waits_; }

 private:
  void UnlockAndRunDeferred() ABSL_NO_THREAD_SAFETY_ANALYSIS;

  Link& link_;
  Mutex mutex_;
  std::vector<std::function<void()>> deferred_;
  uint64_t waits_ = 0;
};

}  // namespace libpager
