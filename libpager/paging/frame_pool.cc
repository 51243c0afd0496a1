#include "libpager/paging/frame_pool.h"

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"
#include "libpager/os/clock.h"

namespace libpager {

FramePool::FramePool(Link& link, PagerLock& lock)
    : device_(link.device()),
      trace_(link.trace()),
      store_(FrameStore::Open(link, lock, [this](Frame& frame) { Retire(frame); })) {}

Frame& FramePool::Add(Bytes bytes) {
  std::list<Frame> created{{.bytes = bytes, .serial = creations_}};
  Frame& frame = created.front();
  store_->Create(frame);
  ++creations_;
  frames_.splice(frames_.end(), created);
  return frame;
}

Frame& FramePool::Create(AddressSpace& owner, Bytes bytes) {
  Frame& frame = Add(bytes);
  bytes_ += bytes;
  ++owner.counters.mapping_calls;
  owner.Adopt(frame, kNoSlot);
  return frame;
}

Frame& FramePool::CreateLoan(Bytes bytes) {
  Frame& frame = Add(bytes);
  frame.lent = true;
  lent_bytes_ += bytes;
  return frame;
}

void FramePool::RetireLoan(Frame& frame, const FenceSet& work) {
  if (Keeps(Ordering::kReleaseAfterLoan)) frame.borrowers_work = work;
  frame.lent = false;
  lent_bytes_ -= frame.bytes;
  bytes_ += frame.bytes;
  retiring_bytes_ += frame.bytes;
}

Obstacle FramePool::Shrink(Frame& frame) {
  Page& holder = *frame.holder;
  AddressSpace& owner = *frame.owner;
  const Bytes bytes = holder.bytes;
  if (bytes == frame.bytes) return {};
  if (Obstacle unfinished = Unfinished(frame); unfinished && Keeps(Ordering::kShrinkAfterWork))
    return unfinished;
  for (Page* page : std::vector(frame.mapped)) {
    if (page != &holder) Unmap(*page);
  }
  store_->Release(frame, bytes);
  owner.Disown(frame);
  bytes_ -= std::exchange(frame.bytes, bytes) - bytes;
  owner.Adopt(frame, kNoSlot);
  return {};
}

Obstacle FramePool::Map(Page& page, Frame& frame) {
  if (page.frame == &frame) return {};
  if (Obstacle unfinished = page.Unfinished(); unfinished && Keeps(Ordering::kRemapAfterWork))
    return unfinished;
  if (Page* displaced = store_->Displaced(frame)) {
    if (Obstacle unfinished = Unfinished(frame); unfinished && Keeps(Ordering::kUnaliasAfterWork))
      return unfinished;
    Evict(frame);
    Unmap(*displaced);
  }
  Unmap(page);
  frame.mapped.push_back(&page);
  page.frame = &frame;
  store_->Map(page);
  if (!page.is_committed) ++page.space->counters.mapping_calls;
  return {};
}

void FramePool::Unmap(Page& page) {
  Frame* frame = page.frame;
  if (frame == nullptr) return;
  store_->Unmap(page);
  if (!page.is_committed) ++page.space->counters.mapping_calls;
  std::erase(frame->mapped, &page);
  if (frame->holder == &page) frame->holder = nullptr;
  page.frame = nullptr;
  page.held = false;
}

void FramePool::MapShared(Page& page) {
  AddressSpace& space = *page.space;
  const Bytes bytes = page.bytes;
  if (page.held) Retire(*page.frame);
  Unmap(page);
  Reap();
  Frame& frame = frames_.emplace_back(
      Frame{.bytes = bytes, .mapped = {&page}, .holder = &page, .shared = true});
  bytes_ += bytes;
  shared_bytes_ += bytes;
  page.frame = &frame;
  page.held = true;
  page.unedited.clear();
  ++space.counters.mapping_calls;
  const SlotId slot = page.slot;
  const bool is_free = slot >= space.plan().ring_slots && space.InSlot(slot) == nullptr;
  space.Adopt(frame, is_free ? slot : kNoSlot);
}

void FramePool::Evict(Frame& frame) {
  Page* page = frame.holder;
  if (page == nullptr || !page->held) return;
  page->held = false;
  if (trace_ == nullptr || page->is_buffer()) return;
  const auto now = Clock::now();
  trace_->Add(device_.info().name + " evictions", "evict", page->space->source.Label(page->id), now,
              now, frame.bytes);
}

void FramePool::Retire(Frame& frame) {
  if (frame.owner == nullptr) return;
  Evict(frame);
  frame.owner->Disown(frame);
  retiring_bytes_ += frame.bytes;
  if (frame.shared) retiring_shared_bytes_ += frame.bytes;
}

void FramePool::RetireUnpinned(const AddressSpace* owner, uint64_t first_serial) {
  for (Frame& frame : frames_) {
    if ((owner == nullptr || frame.owner == owner) && frame.serial >= first_serial &&
        !frame.pinned())
      Retire(frame);
  }
}

Obstacle FramePool::Unfinished(Frame& frame) const {
  if (FencePtr fence = device_.lost() ? nullptr : frame.borrowers_work.Prune())
    return {.fence = fence};
  for (Page* page : frame.mapped) {
    // On a lost device no fence ever completes, and nothing runs either.
    if (Obstacle obstacle = device_.lost() || !Keeps(Ordering::kReleaseAfterWork)
                                ? page->Settle()
                                : page->Unfinished())
      return obstacle;
  }
  return {};
}

void FramePool::Release(Frame& frame) {
  while (!frame.mapped.empty()) Unmap(*frame.mapped.back());
  if (frame.shared) {
    shared_bytes_ -= frame.bytes;
    retiring_shared_bytes_ -= frame.bytes;
    return;
  }
  store_->Release(frame, 0);
}

Obstacle FramePool::Reap() {
  Obstacle first;
  for (auto next = frames_.begin(); next != frames_.end() && retiring_bytes_ > 0;) {
    const auto frame = next++;
    if (!frame->retiring()) continue;
    if (Obstacle obstacle = Unfinished(*frame)) {
      if (!first) first = std::move(obstacle);
      continue;
    }
    Release(*frame);
    ++releases_;
    bytes_ -= frame->bytes;
    retiring_bytes_ -= frame->bytes;
    frames_.erase(frame);
  }
  Obstacle freeing = store_->Reap();
  return first ? first : freeing;
}

}  // namespace libpager
