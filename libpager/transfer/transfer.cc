#include "libpager/transfer/transfer.h"

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"

namespace libpager {

Lane::Queued Transfer::Submit(std::span<const Copy> copies) {
  // The parts share a stream, so once one of them waits for `after_`, the later ones do.
  Lane::Queued queued = link_.Upload(urgency_, ordered_ ? FenceSet() : after_, copies, label_);
  if (queued.error == nullptr) ordered_ = true;
  Note(queued);
  return queued;
}

void Transfer::Decode(const Decoding& job, FenceSet packed) {
  if (Keeps(Ordering::kDecodeAfterWork)) packed.Add(after_);
  Note(link_.Decode(urgency_, packed, job, label_));
}

void Transfer::Note(const Lane::Queued& queued) {
  const Lock lock(mutex_);
  fences_.Add(queued.fence);
  if (error_ == nullptr) error_ = queued.error;
}

void Transfer::FinishPart(const std::exception_ptr& error) {
  std::exception_ptr first_error;
  {
    const Lock lock(mutex_);
    if (error_ == nullptr) error_ = error;
    if (parts_.fetch_sub(1, std::memory_order_release) > 1) return;
    finished_.notify_all();
    if (fed_.first == nullptr) return;
    first_error = error_;
  }
  const auto [decoding, job] = std::move(fed_);
  const FenceSet copied = fences();
  if (first_error == nullptr)
    decoding->Decode(job, Keeps(Ordering::kDecodeAfterCopy) ? copied : FenceSet());
  // No decoder's fence may then cover the copies that were queued.
  if (first_error != nullptr || decoding->failed()) {
    for (const FencePtr& fence : copied) decoding->Note({fence});
  }
  decoding->FinishPart(first_error);
}

void Transfer::WaitUntilQueued() {
  while (!queued()) {
    {
      const Lock lock(mutex_);
      if (finished_.wait_for(mutex_, std::chrono::milliseconds(5), [this] { return queued(); })) {
        return;
      }
    }
    link_.ThrowIfStalled();
  }
}

FenceSet Transfer::fences() const {
  const Lock lock(mutex_);
  return fences_;
}

bool Transfer::failed() const {
  const Lock lock(mutex_);
  return error_ != nullptr;
}

// Each thread gets its own exception. The C++ runtime counts a shared one's owners where
// ThreadSanitizer cannot see, so its users would be shown a race.
void Transfer::ThrowIfFailed() const {
  const Lock lock(mutex_);
  try {
    if (error_ != nullptr) std::rethrow_exception(error_);
  } catch (const Error& error) {
    throw Error(error.status(), error.what());
  }
}

}  // namespace libpager
