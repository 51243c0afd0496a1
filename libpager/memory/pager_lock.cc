#include "libpager/memory/pager_lock.h"

#include <thread>

#include "libpager/base/error.h"
#include "libpager/os/clock.h"

namespace libpager {

void PagerLock::UnlockAndRunDeferred() {
  const std::vector<std::function<void()>> deferred = std::exchange(deferred_, {});
  mutex_.unlock();
  for (const std::function<void()>& work : deferred) work();
}

void PagerLock::Overcome(Attempt attempt, uint64_t* waits, std::string_view label) {
  for (;;) {
    std::unique_lock lock(*this);
    const Obstacle obstacle = attempt();
    if (!obstacle) return;
    if (obstacle.waits_for_device()) ++(waits != nullptr ? *waits : waits_);
    lock.unlock();
    Wait(obstacle, label);
  }
}

void PagerLock::OvercomeEvenIfLost(Attempt attempt, uint64_t* waits) {
  for (;;) {
    try {
      return Overcome(attempt, waits);
    } catch (const Error& error) {
      if (error.status() != PAGER_ERROR_DEVICE_LOST) throw;
      std::this_thread::yield();  // Our readers may still be failing their jobs.
    }
  }
}

void PagerLock::Wait(const Obstacle& obstacle, std::string_view label) {
  const auto start = Clock::now();
  if (obstacle.transfer != nullptr) obstacle.transfer->WaitUntilQueued();
  if (obstacle.work) obstacle.work();
  if (obstacle.fence != nullptr) link_.Wait(*obstacle.fence);
  if (Trace* trace = link_.trace(); trace != nullptr && (!obstacle.work || obstacle.awaits_idle)) {
    trace->Add(Trace::ThreadTrack(), "wait", label.empty() ? "to release memory" : label, start,
               Clock::now());
  }
}

void PagerLock::Wait(const FenceSet& fences, uint64_t& waits, std::string_view label) {
  for (const FencePtr& fence : fences) {
    if (fence->Done()) continue;
    {
      const Lock lock(*this);
      ++waits;
    }
    Wait({.fence = fence}, label);
  }
}

}  // namespace libpager
