#pragma once

#include "libpager/paging/frame_pool.h"

namespace libpager {

// PAGER_CHECK=1: what is pinned is compared with its source, and what is not is poisoned.
class Checker {
 public:
  Checker(Link& link, PagerLock& pagers_lock);

  // Throws PAGER_ERROR_WRONG_BYTES. The caller does not hold the pager's lock.
  void Verify(const AddressSpace& space, const Lease& lease, const char* when);
  // Under that lock, for a lease that has ended.
  FenceSet PoisonUnpinned(AddressSpace& space, const Lease& lease, FramePool& pool);

 private:
  std::vector<std::byte> Expected(const AddressSpace& space, const Segment& segment);

  Link& link_;
  PagerLock& pagers_lock_;
  const Constant poison_;
  Mutex mutex_;
  const PinnedBuffer buffer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace libpager
