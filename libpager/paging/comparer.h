#pragma once

#include "libpager/os/clock.h"
#include "libpager/paging/frame_pool.h"

namespace libpager {

// Compares frames that other programs have filled with this pager's own source, byte for byte.
// Every program maps such a frame to read only, so what is equal once stays so.
class Comparer {
 public:
  Comparer(Link& link, FramePool& pool, PagerLock& pagers_lock)
      : link_(link), pool_(pool), pagers_lock_(pagers_lock) {}

  // For a page that has just been given a shared frame, under the pager's lock. The comparison runs
  // without that lock, and then finishes the page's `filling`, so pins and unmapping wait for it.
  // Unless the frame proves equal it is retired, and the page is filled like any other.
  void Start(Page& page);

 private:
  struct Worker {
    explicit Worker(Device& device) : thread([&device] { device.AdoptThread(); }) {}

    std::optional<PinnedBuffer> buffer;
    Background thread;
  };

  Page& TakeNext();
  void JudgeNext(Worker& worker) noexcept;
  // Adds what it queues on the frame to `reads`.
  bool IsEqual(Worker& worker, const Page& page, const Recipe& recipe, FenceSet& reads);
  Recipe DescribeUnderLock(const Page& page);

  Link& link_;
  FramePool& pool_;
  PagerLock& pagers_lock_;
  std::optional<Lane> lane_;  // Not the link's, whose write-backs wait for the caller's kernels.
  std::deque<Page*> waiting_;
  Clock::time_point sorted_{};
  size_t started_ = 0;
  std::deque<Worker> workers_;  // Last, to end first.
};

}  // namespace libpager
