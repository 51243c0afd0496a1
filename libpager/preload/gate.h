#pragma once

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <shared_mutex>

#include "libpager/base/background.h"
#include "libpager/base/units.h"
#include "libpager/preload/runtime.h"

namespace libpager::preload {

// Every call of the program that queues work, or asks about an address, passes through the gate.
// Memory moves only while it is shut and that work has finished. Thread-safe.
class Gate {
 public:
  enum class Hold { kDone, kCapturing, kBusy, kBypassed };

  // `drain` waits for all of the program's work.
  Gate(std::function<Result()> drain, Seconds patience);

  template <typename Work>
  auto PassWith(const Work& work) {
    pthread_rwlock_rdlock(&passing_);
    const absl::Cleanup leave = [this] { pthread_rwlock_unlock(&passing_); };
    return work();
  }
  Result Pass(const Call& call) {
    return PassWith([&] { return call.Forward(); });
  }

  // Runs `move` with the gate shut and the devices idle. Queued work may be waiting for a launch
  // that is yet to come, so this gives up when its patience ends. It does not try if the program
  // has a way around the gate. One thread at a time may call it.
  Hold WhileHeld(const std::function<void()>& move);

  // Waiting for a device would break any capture that is under way.
  Result BeginCapture(const Runtime& runtime, const Call& call);
  Result EndCapture(const Runtime& runtime, const Call& call);
  // A capture that is abandoned ends with its stream, and so with that stream's context or thread.
  Result DestroyStream(const Runtime& runtime, const Call& call);
  void EndCapturesIn(const Runtime& runtime, const Owner& ended);
  bool has_captures() const { return capture_count_.load(std::memory_order_relaxed) > 0; }
  // Returns false, and does not call `wait`, if there is one.
  bool UnlessCapturing(const std::function<void()>& wait);

 private:
  struct Capture {
    Vendor vendor;
    StreamHandle stream;
    // A thread has a stream of its own in each context. These are set only for such a one.
    std::thread::id thread;
    Context context = nullptr;
    int device = 0;

    auto operator<=>(const Capture&) const = default;
  };

  static Capture CaptureOf(const Runtime& runtime, const Call& call);
  void EndCapturesIf(const std::function<bool(const Capture&, const Owner&)>& has_ended);
  void EndCapturesWithThread();

  const std::function<Result()> drain_;
  const Seconds patience_;
  // Busy launchers must not keep a mover out, which std::shared_mutex lets them do.
  pthread_rwlock_t passing_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

  std::shared_mutex capturing_;
  std::map<Capture, Owner> captures_;
  std::atomic<size_t> capture_count_ = 0;

  Background drainer_;
  std::future<Hold> draining_;  // Still valid if the last wait gave up.
};

}  // namespace libpager::preload
