#include "libpager/source/lane.h"

#include "libpager/base/error.h"

namespace libpager {

Lane::Lane(std::string name, Direction direction, Device& device, EventPool& events, Trace* trace)
    : name_(std::move(name)),
      direction_(direction),
      device_(device),
      events_(events),
      trace_(trace),
      stream_(device) {}

Lane::Queued Lane::Submit(const FenceSet& after, std::span<const Copy> copies,
                          const std::string& label) {
  const Lock lock(mutex_);
  Queued queued;
  std::shared_ptr<Fence> fence;
  Bytes bytes = 0;
  try {
    ForgetFinished();
    for (const FencePtr& earlier : after) earlier->HoldBack(stream_.get());
    fence = std::make_shared<Fence>(events_);
    for (const Copy& copy : copies) {
      if (direction_ == Direction::kUpload) {
        device_.Upload(stream_.get(), copy.device, copy.host, copy.bytes);
      } else {
        device_.Download(stream_.get(), copy.host, copy.device, copy.bytes);
      }
      bytes += copy.bytes;
    }
  } catch (...) {
    queued.error = std::current_exception();
  }
  if (fence == nullptr) return queued;
  try {
    RecordOrLose(*fence);
    queued.fence = fence;
    in_flight_.push_back({fence, after, label, bytes});
  } catch (...) {
    queued.error = std::current_exception();
  }
  return queued;
}

// Copies without a fence could land at any time, and then no memory is safe to reuse.
void Lane::RecordOrLose(Fence& fence) {
  for (int retries = 2;; --retries) {
    try {
      return fence.Record(stream_.get());
    } catch (const Error& error) {
      if (retries == 0) device_.Lose(error.what());
    }
  }
}

void Lane::ForgetFinished() {
  for (; !in_flight_.empty() && in_flight_.front().done->Done(); in_flight_.pop_front()) {
    if (trace_ == nullptr) continue;
    const InFlight& copy = in_flight_.front();
    const auto now = Clock::now();
    trace_->Add(name_, "copy", copy.label, copy.free_since.value_or(now), now, copy.bytes);
  }
}

std::optional<Stall> Lane::Poll() {
  const Lock lock(mutex_);
  ForgetFinished();
  if (in_flight_.empty()) return {};
  InFlight& oldest = in_flight_.front();
  if (oldest.after.Prune() != nullptr) return Stall{};  // A slow consumer is no stall.
  const auto now = Clock::now();
  if (!oldest.free_since) oldest.free_since = now;
  return Stall{now - *oldest.free_since,
               Format("the copy of '{}' {} the device", Printable(oldest.label),
                      direction_ == Direction::kUpload ? "to" : "from")};
}

}  // namespace libpager
