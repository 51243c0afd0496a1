#include "libpager/device/fence.h"

#include <limits>

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"

namespace libpager {

Fence::Fence(EventPool& pool) : pool_(pool), event_(pool.device_.CreateEvent()) {}

// The event need not be done: waits that are already queued stay bound to this record.
void Fence::Recycle() const {
  const Lock lock(pool_.mutex_);
  next_spare_ = std::exchange(pool_.spare_, const_cast<Fence*>(this));
}

void Fence::Seal() const {
  if (!unrecorded_) return;
  open_ = false;  // First: whoever still saw it open had queued their work before the record.
  const Lock lock(pool_.sealing_);
  if (!unrecorded_) return;
  // Numbered first, so that it never passes for later than a fence that it does not cover.
  sequence_ = ++pool_.records_;
  if (Keeps(Ordering::kDeferredFenceIsRecorded)) pool_.device_.Record(event_, deferred_on_);
  unrecorded_ = false;
}

bool Fence::Done() const {
  if (KnownDone()) return true;
  Seal();
  if (!pool_.device_.Query(event_)) return false;
  done_.store(true, std::memory_order_release);
  return true;
}

void Fence::HoldBack(Stream stream) const {
  Seal();
  if (!KnownDone()) pool_.device_.StreamWait(stream, event_);
}

EventPool::~EventPool() {
  while (spare_ != nullptr) {
    const std::unique_ptr<Fence> fence(std::exchange(spare_, spare_->next_spare_));
    device_.DestroyEvent(fence->event_);
  }
}

boost::intrusive_ptr<Fence> EventPool::Take(Stream stream) {
  const uint64_t stream_id = device_.StreamId(stream);
  Fence* fence = nullptr;
  {
    const Lock lock(mutex_);
    if (spare_ != nullptr) fence = std::exchange(spare_, spare_->next_spare_);
  }
  if (fence == nullptr) fence = new Fence(*this);
  fence->stream_ = stream_id;
  for (std::atomic<bool>* flag : {&fence->done_, &fence->open_, &fence->unrecorded_})
    flag->store(false, std::memory_order_relaxed);
  fence->owners_.store(1, std::memory_order_relaxed);
  return {fence, /*add_ref=*/false};
}

FencePtr EventPool::Record(Stream stream) {
  boost::intrusive_ptr<Fence> fence = Take(stream);
  device_.Record(fence->event_, stream);
  fence->sequence_.store(++records_, std::memory_order_relaxed);
  return fence;
}

FencePtr EventPool::Defer(Stream stream) {
  boost::intrusive_ptr<Fence> fence = Take(stream);
  fence->deferred_on_ = stream;
  fence->sequence_ = std::numeric_limits<uint64_t>::max();
  fence->open_ = fence->unrecorded_ = true;
  return fence;
}

void FenceSet::Add(const FencePtr& fence) {
  if (fence == nullptr || fence->KnownDone()) return;
  for (FencePtr& held : fences_) {
    if (held != fence && !held->SharesStream(*fence)) continue;
    if (fence->IsLaterThan(*held)) held = fence;
    return;
  }
  // Streams come and go, so the set would only grow. Looking at powers of two keeps this cheap.
  constexpr size_t kCrowded = 8;
  if (fences_.size() >= kCrowded && (fences_.size() & (fences_.size() - 1)) == 0) {
    try {
      Prune();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a fence that is kept is always safe.
    }
  }
  fences_.push_back(fence);
}

void FenceSet::Add(const FenceSet& others) {
  for (const FencePtr& fence : others) Add(fence);
}

FencePtr FenceSet::Prune() {
  for (size_t i = fences_.size(); i-- > 0;) {
    if (!fences_[i]->Done()) continue;
    std::swap(fences_[i], fences_.back());
    fences_.pop_back();
  }
  return fences_.empty() ? nullptr : fences_.front();
}

}  // namespace libpager
