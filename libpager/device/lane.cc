#include "libpager/device/lane.h"

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"

namespace libpager {

Lane::Lane(std::string name, Direction direction, Device& device, EventPool& events, Trace* trace)
    : name_(std::move(name)),
      direction_(direction),
      device_(device),
      events_(events),
      trace_(trace),
      stream_(device) {}

template <typename Work>
Lane::Queued Lane::Queue(const FenceSet& after, const std::string& label, const Work& work) {
  const Lock lock(mutex_);
  Queued queued;
  try {
    ForgetFinished();
    // A step that is bound by the host makes a thousand of these, so no call is made in vain.
    for (const FencePtr& earlier : after) {
      if (earlier->IsOn(stream_id_) || earlier == last_awaited_) continue;
      if (Keeps(Ordering::kCopyAfterWork)) earlier->HoldBack(stream_.get());
      last_awaited_ = earlier;
    }
    // Deferred, so that whatever fails from here on, the copies that were queued have a fence.
    const FencePtr& fence = queued.fence = events_.Defer(stream_.get());
    InFlight unwatched;
    const bool watches = direction_ != Direction::kDecode || trace_ != nullptr;
    work(watches ? in_flight_.emplace_back(InFlight{fence, after, label}) : unwatched);
    fence->Seal();
  } catch (...) {
    queued.error = std::current_exception();
  }
  return queued;
}

Lane::Queued Lane::Submit(const FenceSet& after, std::span<const Copy> copies,
                          const std::string& label) {
  return Queue(after, label, [&](InFlight& in_flight) {
    for (const Copy& copy : copies) {
      if (direction_ == Direction::kUpload) {
        device_.Upload(stream_.get(), copy.device, copy.host, copy.bytes);
      } else {
        device_.Download(stream_.get(), copy.host, copy.device, copy.bytes);
      }
      in_flight.bytes += copy.bytes;
    }
  });
}

Lane::Queued Lane::Decode(const FenceSet& after, const Decoding& job, const std::string& label) {
  return Queue(after, label, [&](InFlight& in_flight) {
    device_.LaunchCodec(stream_.get(), job.tally != nullptr ? Codec::kVerify : Codec::kUnpack, job);
    if (job.tally != nullptr) {
      device_.Download(stream_.get(), job.tally, job.packed + job.tiles * sizeof(TileEntry),
                       sizeof(PackTally));
    }
    in_flight.bytes = job.page_bytes;
    in_flight.decodes = true;
  });
}

Lane::Queued Lane::Run(const FenceSet& after, absl::FunctionRef<void()> work) {
  return Queue(after, {}, [&](InFlight&) { work(); });
}

FencePtr Lane::Latest() {
  const Lock lock(mutex_);
  return in_flight_.empty() ? nullptr : in_flight_.back().done;
}

void Lane::ForgetFinished() {
  for (; !in_flight_.empty() && in_flight_.front().done->Done(); in_flight_.pop_front()) {
    if (trace_ == nullptr) continue;
    const InFlight& copy = in_flight_.front();
    const auto now = Clock::now();
    trace_->Add(name_, copy.decodes ? "decode" : "copy", copy.label, copy.free_since.value_or(now),
                now, copy.bytes);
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
  // A kernel's turn comes only when the caller's kernels leave it room.
  if (oldest.decodes) return Stall{};
  return Stall{now - *oldest.free_since,
               Format("the copy of '{}' {} the device", Printable(oldest.label),
                      direction_ == Direction::kUpload ? "to" : "from")};
}

}  // namespace libpager
