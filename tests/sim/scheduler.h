// Holds queued work, and runs it as late and as far out of order as its dependencies allow.
#pragma once

#include <deque>
#include <functional>

#include "tests/sim/clock.h"
#include "tests/sim/random.h"

namespace libpager::sim {

// A stream, as the scheduler and the judge see it.
struct Timeline {
  uint64_t id = 0;  // Never reused.
  Clock clock;      // Its own work, and all that it has waited for.
  size_t lane = 0;  // The lane that it last borrowed.

  Stamp latest() const { return {lane, clock[lane]}; }
};

struct Work {
  uint64_t nanoseconds = 0;
  bool is_copy = false;
  uint64_t gate = 0;          // If not 0, the work waits for this gate to open.
  std::function<void()> run;  // May let other threads use the scheduler meanwhile.
};

class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  void Enqueue(Timeline& timeline, Work work);

  // Whether `target` covers work that a gate or a stall keeps from running.
  bool IsHeld(const Clock& target) const;
  // Runs only what `target` covers, and returns whether all of that is done.
  bool RunUntil(const Clock& target);
  // Runs the oldest work while the queues are over their limits.
  void Relieve();
  // Drops all queued work, as a lost device does.
  void Abandon();

  // Notes that the program knows this finished work to be complete.
  void Observe(const Clock& clock) { observed_.Join(clock); }

  void CloseGate(uint64_t gate) { closed_gates_.push_back(gate); }
  void OpenGate(uint64_t gate) { std::erase(closed_gates_, gate); }
  void set_copies_stalled(bool stalled) { copies_stalled_ = stalled; }

  const Clock& issued() const { return issued_; }
  const Clock& done() const { return done_; }
  const Clock& observed() const { return observed_; }
  size_t pending() const { return pending_; }

 private:
  struct Operation {
    Work work;
    uint64_t tick;
    uint64_t serial;           // Its place in the order of all calls.
    std::vector<Stamp> after;  // What it needs from other lanes.
  };
  struct Lane {
    uint64_t owner = 0;
    uint64_t last_serial = 0;
    std::deque<Operation> queue;
  };

  size_t BorrowLane(const Timeline& timeline);
  bool IsHeld(const Work& work) const;
  bool CanRun(size_t lane) const;
  uint64_t NextSerial(size_t lane) const { return lanes_[lane].queue.front().serial; }
  void RunNext(size_t lane);

  Random random_;
  std::vector<Lane> lanes_;
  Clock issued_;
  Clock done_;
  Clock observed_;
  std::vector<uint64_t> closed_gates_;
  bool copies_stalled_ = false;
  uint64_t serial_ = 0;
  size_t pending_ = 0;
  size_t busy_lanes_ = 0;
};

}  // namespace libpager::sim
