#pragma once

#include <list>

#include "libpager/memory/frame_store.h"
#include "libpager/paging/address_space.h"

namespace libpager {

// All the frames of a pager: who is charged for each, and when it may be unmapped or released. The
// pager's lock guards it.
class FramePool {
 public:
  FramePool(Link& link, PagerLock& lock);

  std::list<Frame>& frames() { return frames_; }
  FrameStore& store() const { return *store_; }

  // Of all frames that are not lent, and of those which only wait to be released.
  Bytes bytes() const { return bytes_; }
  Bytes retiring_bytes() const { return retiring_bytes_; }
  // What the driver has given, or is about to.
  Bytes taken_bytes() const { return std::max(store_->committed_bytes(), bytes_ + lent_bytes_); }
  Bytes lent_bytes() const { return lent_bytes_; }
  // The part of `bytes` that is shared, and what is not retiring of that.
  Bytes shared_bytes() const { return shared_bytes_; }
  Bytes live_shared_bytes() const { return shared_bytes_ - retiring_shared_bytes_; }
  bool is_releasing() const { return retiring_bytes_ > 0 || store_->is_releasing(); }

  // The store must be prepared for these. What they make is yet to be committed.
  Frame& Create(AddressSpace& owner, Bytes bytes);
  Frame& CreateLoan(Bytes bytes);
  void RetireLoan(Frame& frame, const FenceSet& work);
  // Cuts a frame down to the page that it holds, or says what to wait for first.
  Obstacle Shrink(Frame& frame);

  // Unmapping is not stream-ordered. Map says what it must wait for, if it has to unmap anything;
  // a page that is given to Unmap must have nothing Unfinished().
  Obstacle Map(Page& page, Frame& frame);
  void Unmap(Page& page);
  // Has the page hold a shared frame with its bytes, in place of whatever it had. It must be
  // unpinned, with nothing Unfinished().
  void MapShared(Page& page);

  // The frame no longer counts as having its holder's bytes. It must not be pinned.
  void Evict(Frame& frame);

  // Takes an unpinned frame out of use. Reap releases it once the work on it has finished.
  void Retire(Frame& frame);
  // Those of one vbar, or of all, from that creation on.
  void RetireUnpinned(const AddressSpace* owner, uint64_t first_serial = 0);

  // Returns what some of the memory that it could not release is waiting for.
  Obstacle Reap();

  uint64_t creations() const { return creations_; }
  uint64_t releases() const { return releases_; }

 private:
  Frame& Add(Bytes bytes);
  Obstacle Unfinished(Frame& frame) const;
  void Release(Frame& frame);

  Device& device_;
  Trace* const trace_;
  const std::unique_ptr<FrameStore> store_;
  std::list<Frame> frames_;
  Bytes bytes_ = 0;
  Bytes retiring_bytes_ = 0;
  Bytes lent_bytes_ = 0;
  Bytes shared_bytes_ = 0;
  Bytes retiring_shared_bytes_ = 0;
  uint64_t creations_ = 0;
  uint64_t releases_ = 0;
};

}  // namespace libpager
