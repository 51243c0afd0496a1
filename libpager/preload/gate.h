#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <set>
#include <shared_mutex>

#include "libpager/base/background.h"
#include "libpager/base/units.h"
#include "libpager/preload/call.h"

namespace libpager::preload {

// Every call of the program that queues work, or asks about an address, passes through the gate.
// Memory moves only while it is shut and that work has finished. Thread-safe.
class Gate {
 public:
  enum class Hold { kDone, kCapturing, kBusy };

  // `drain` waits for all of the program's work.
  Gate(std::function<Result()> drain, Seconds patience);

  Result Pass(const Call& call);

  // Runs `move` with the gate shut and the devices idle. Queued work may be waiting for a launch
  // that is yet to come, so this gives up when its patience ends. One thread at a time may call it.
  Hold WhileHeld(const std::function<void()>& move);

  // Waiting for a device would break any capture that is under way.
  Result BeginCapture(const Call& call);
  Result EndCapture(const Call& call);
  // A capture that is abandoned ends with its stream.
  Result DestroyStream(const Call& call);
  bool has_captures() const { return capture_count_.load(std::memory_order_relaxed) > 0; }
  // Returns false, and does not call `wait`, if there is one.
  bool UnlessCapturing(const std::function<void()>& wait);

 private:
  using Capture = std::pair<StreamHandle, std::thread::id>;
  static Capture CaptureOf(const Call& call);

  const std::function<Result()> drain_;
  const Seconds patience_;
  // Busy launchers must not keep a mover out, which std::shared_mutex lets them do.
  pthread_rwlock_t passing_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

  std::shared_mutex capturing_;
  std::set<Capture> captures_;
  std::atomic<size_t> capture_count_ = 0;

  Background drainer_;
  std::future<Hold> draining_;  // Still valid if the last wait gave up.
};

}  // namespace libpager::preload
