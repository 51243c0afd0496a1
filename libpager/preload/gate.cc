#include "libpager/preload/gate.h"

#include <absl/cleanup/cleanup.h>

namespace libpager::preload {
namespace {

timespec TimeAfter(Seconds wait) {
  using namespace std::chrono;
  const auto time = duration_cast<nanoseconds>(system_clock::now().time_since_epoch() + wait);
  return {duration_cast<seconds>(time).count(), (time % seconds(1)).count()};
}

}  // namespace

Gate::Gate(std::function<Result()> drain, Seconds patience)
    : drain_(std::move(drain)), patience_(patience) {}

Result Gate::Pass(const Call& call) {
  pthread_rwlock_rdlock(&passing_);
  const absl::Cleanup leave = [this] { pthread_rwlock_unlock(&passing_); };
  return call.Forward();
}

Gate::Hold Gate::WhileHeld(const std::function<void()>& move) {
  if (has_captures()) return Hold::kCapturing;
  if (draining_.valid() && draining_.wait_for(Seconds(0)) != std::future_status::ready) {
    return Hold::kBusy;
  }
  const timespec deadline = TimeAfter(patience_);
  if (pthread_rwlock_timedwrlock(&passing_, &deadline) != 0) return Hold::kBusy;
  const absl::Cleanup open = [this] { pthread_rwlock_unlock(&passing_); };

  const auto drain = std::make_shared<std::packaged_task<Hold()>>([this] {
    Result result = kSuccess;
    if (!UnlessCapturing([&] { result = drain_(); })) return Hold::kCapturing;
    Require(result);
    return Hold::kDone;
  });
  draining_ = drain->get_future();
  drainer_.Post([drain] { (*drain)(); });
  if (draining_.wait_for(patience_) != std::future_status::ready) return Hold::kBusy;
  const Hold hold = draining_.get();
  if (hold == Hold::kDone) move();
  return hold;
}

Gate::Capture Gate::CaptureOf(const Call& call) {
  const StreamHandle stream = call.StreamAt(0);
  const bool is_own = reinterpret_cast<uintptr_t>(stream) == kPerThreadStream;
  return {stream, is_own ? std::this_thread::get_id() : std::thread::id()};
}

Result Gate::BeginCapture(const Call& call) {
  pthread_rwlock_rdlock(&passing_);
  const absl::Cleanup leave = [this] { pthread_rwlock_unlock(&passing_); };
  const std::unique_lock lock(capturing_);
  const Result result = call.Forward();
  if (result == kSuccess) captures_.insert(CaptureOf(call));
  capture_count_ = captures_.size();
  return result;
}

// A capture that has failed ends too.
Result Gate::EndCapture(const Call& call) {
  const Result result = call.Forward();
  if (result == kCaptureUnmatched || result == kCaptureWrongThread) return result;
  const std::unique_lock lock(capturing_);
  captures_.erase(CaptureOf(call));
  capture_count_ = captures_.size();
  return result;
}

// It looks first, since afterwards the handle may be another thread's, with a capture of its own.
Result Gate::DestroyStream(const Call& call) {
  bool is_capturing = false;
  if (has_captures() && !IsDefaultStream(call.StreamAt(0))) {
    const std::shared_lock lock(capturing_);
    is_capturing = captures_.contains(CaptureOf(call));
  }
  return is_capturing ? EndCapture(call) : call.Forward();
}

bool Gate::UnlessCapturing(const std::function<void()>& wait) {
  const std::shared_lock lock(capturing_);
  if (!captures_.empty()) return false;
  wait();
  return true;
}

}  // namespace libpager::preload
