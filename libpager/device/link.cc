#include "libpager/device/link.h"

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

constexpr int kEagerPolls = 64;
constexpr Seconds kShortestNap{20e-6};
constexpr Seconds kLongestNap{1e-3};

}  // namespace

Link::Reading::Reading(Link& link, const std::string& label) : link_(link) {
  const Lock lock(link_.mutex_);
  entry_ = link_.reads_.emplace(link_.reads_.end(), Clock::now(), &label);
}

Link::Reading::~Reading() {
  if (link_.trace_ != nullptr) {
    link_.trace_->Add(Trace::ThreadTrack(), "read", *entry_->second, entry_->first, Clock::now());
  }
  const Lock lock(link_.mutex_);
  link_.reads_.erase(entry_);
}

Link::Link(Device& device, Log& log, const Options& options)
    : device_(device),
      log_(log),
      stall_limit_(options.stall_limit),
      trace_(Trace::At(ReadVariable("PAGER_TRACE").value_or(""))),
      events_(device),
      demand_(device.info().name + " demand", Lane::Direction::kUpload, device, events_, trace_),
      prefetch_(device.info().name + " prefetch", Lane::Direction::kUpload, device, events_,
                trace_),
      download_(device.info().name + " write-back", Lane::Direction::kDownload, device, events_,
                trace_),
      relay_(device),
      watcher_([&device] { device.AdoptThread(); }),
      slow_calls_([&device] { device.AdoptThread(); }) {}

Link::~Link() { closing_ = true; }

Lane::Queued Link::Upload(Urgency urgency, const FenceSet& after, std::span<const Copy> copies,
                          const std::string& label) {
  Lane::Queued queued =
      (urgency == Urgency::kDemand ? demand_ : prefetch_).Submit(after, copies, label);
  WatchForTrace();
  return queued;
}

FenceSet Link::Uploads() {
  FenceSet ends;
  ends.Add(demand_.Latest());
  ends.Add(prefetch_.Latest());
  return ends;
}

Lane::Queued Link::Download(const FenceSet& after, std::span<const Copy> copies,
                            const std::string& label) {
  Lane::Queued queued = download_.Submit(after, copies, label);
  WatchForTrace();
  return queued;
}

void Link::StartDecoding() {
  const Lock lock(mutex_);
  if (decode_lane_ != nullptr) return;
  decode_lane_ = &decode_.emplace(device_.info().name + " decoder", Lane::Direction::kDecode,
                                  device_, events_, trace_);
}

Lane::Queued Link::Decode(Urgency urgency, const FenceSet& after, const Decoding& job,
                          const std::string& label) {
  Lane::Queued queued =
      (urgency == Urgency::kDemand ? demand_ : *decode_lane_).Decode(after, job, label);
  WatchForTrace();
  return queued;
}

absl::InlinedVector<Lane*, 4> Link::Lanes() {
  absl::InlinedVector<Lane*, 4> lanes{&demand_, &prefetch_, &download_};
  if (Lane* decoder = decode_lane_) lanes.push_back(decoder);
  return lanes;
}

FencePtr Link::Relay(Event event) {
  const Lock lock(mutex_);
  if (Keeps(Ordering::kCallersEventEndsLease)) device_.StreamWait(relay_.get(), event);
  return events_.Record(relay_.get());
}

// Polls, because the driver's own wait has no time limit and burns a core.
void Link::Wait(const Fence& fence) {
  for (int polls = 0; polls < kEagerPolls; ++polls) {
    if (fence.Done()) return;
  }
  for (const auto start = Clock::now(); !fence.Done();) {
    const Seconds waited = Clock::now() - start;
    if (waited > kLongestNap) ThrowIfStalled();
    SleepFor(std::clamp(waited / 32, kShortestNap, kLongestNap));
  }
}

void Link::Wait(const FenceSet& fences) {
  for (const FencePtr& fence : fences) Wait(*fence);
}

void Link::ThrowIfStalled() {
  const Stall stall = LongestStall();
  if (stall.time <= stall_limit_) return;
  Fail(PAGER_ERROR_STALLED, "{} has made no progress for {} (PAGER_STALL_LIMIT is {})", stall.what,
       FormatDuration(stall.time), FormatDuration(stall_limit_));
}

Stall Link::LongestStall() {
  Stall longest;
  for (Lane* lane : Lanes()) {
    if (auto stall = lane->Poll(); stall && stall->time > longest.time) longest = std::move(*stall);
  }
  const Lock lock(mutex_);
  if (!reads_.empty()) {
    const auto& [start, label] = reads_.front();
    const Seconds time = Clock::now() - start;
    if (time > longest.time) longest = {time, Format("the read of '{}'", Printable(*label))};
  }
  return longest;
}

// A trace shows a copy from when it was first seen free to move until it was seen done.
void Link::WatchForTrace() {
  if (trace_ == nullptr || watch_posted_.exchange(true)) return;
  watcher_.Post([this] {
    watch_posted_ = false;
    try {
      for (bool busy = true; busy; SleepFor(kShortestNap)) {
        busy = false;
        for (Lane* lane : Lanes()) busy |= lane->Poll().has_value();
        if (closing_) return;
      }
    } catch (const std::exception& error) {
      log_.Debug(Format("the trace may miss copies: {}", error.what()));
    }
  });
}

}  // namespace libpager
