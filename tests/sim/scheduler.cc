#include "tests/sim/scheduler.h"

namespace libpager::sim {
namespace {

constexpr size_t kMaxPending = 4096;
// Clocks are as wide as there are lanes. Fewer may be busy than exist, so that one can be taken.
constexpr size_t kMaxLanes = 128;
constexpr size_t kMaxBusyLanes = 96;
constexpr size_t kNoLane = SIZE_MAX;

}  // namespace

void Scheduler::Enqueue(Timeline& timeline, Work work) {
  const size_t lane = timeline.lane = BorrowLane(timeline);
  std::vector<Stamp> after;
  for (size_t other = 0; other < timeline.clock.lanes(); ++other) {
    const Stamp needed{other, timeline.clock[other]};
    if (other != lane && !done_.Covers(needed)) after.push_back(needed);
  }

  const Stamp stamp{lane, issued_[lane] + 1};
  issued_.Add(stamp);
  timeline.clock.Add(stamp);
  timeline.clock.Spend(observed_.nanoseconds(), work.nanoseconds);

  Lane& borrowed = lanes_[lane];
  borrowed.owner = timeline.id;
  borrowed.last_serial = ++serial_;
  if (borrowed.queue.empty()) ++busy_lanes_;
  borrowed.queue.push_back({std::move(work), stamp.tick, serial_, std::move(after)});
  ++pending_;
}

// Work that the host has seen complete precedes all later calls, so its lane can pass to another
// stream without ordering anything new. This keeps clocks narrow however many streams come and go.
size_t Scheduler::BorrowLane(const Timeline& timeline) {
  if (timeline.lane < lanes_.size() && lanes_[timeline.lane].owner == timeline.id) {
    return timeline.lane;
  }
  size_t stalest = kNoLane;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (observed_[lane] == issued_[lane]) return lane;
    if (done_[lane] < issued_[lane]) continue;
    if (stalest == kNoLane || lanes_[lane].last_serial < lanes_[stalest].last_serial) {
      stalest = lane;
    }
  }
  if (lanes_.size() < kMaxLanes || stalest == kNoLane) {
    lanes_.emplace_back();
    return lanes_.size() - 1;
  }
  // Forgetting old work can hide a race with it, but cannot invent one.
  observed_.Add({stalest, issued_[stalest]});
  return stalest;
}

bool Scheduler::IsHeld(const Work& work) const {
  return (work.is_copy && copies_stalled_) ||
         std::ranges::find(closed_gates_, work.gate) != closed_gates_.end();
}

bool Scheduler::IsHeld(const Clock& target) const {
  if (closed_gates_.empty() && !copies_stalled_) return false;
  for (size_t lane = 0; lane < target.lanes(); ++lane) {
    for (const Operation& operation : lanes_[lane].queue) {
      if (operation.tick > target[lane]) break;
      if (IsHeld(operation.work)) return true;
    }
  }
  return false;
}

bool Scheduler::CanRun(size_t lane) const {
  if (lanes_[lane].queue.empty()) return false;
  const Operation& next = lanes_[lane].queue.front();
  if (next.tick != done_[lane] + 1) return false;  // Another thread is in a host function.
  if (IsHeld(next.work)) return false;
  return std::ranges::all_of(next.after, [&](Stamp needed) { return done_.Covers(needed); });
}

void Scheduler::RunNext(size_t lane) {
  std::deque<Operation>& queue = lanes_[lane].queue;
  const Operation operation = std::move(queue.front());
  queue.pop_front();
  --pending_;
  if (queue.empty()) --busy_lanes_;
  if (operation.work.run) operation.work.run();
  done_.Add({lane, operation.tick});
}

bool Scheduler::RunUntil(const Clock& target) {
  while (true) {
    // Newest first is the order that a missing wait fears most; chance reaches all the others.
    const bool newest_first = random_.Below(2) == 0;
    size_t chosen = kNoLane;
    uint64_t best = 0;
    for (size_t lane = 0; lane < target.lanes(); ++lane) {
      if (done_[lane] >= target[lane] || !CanRun(lane)) continue;
      const uint64_t priority = newest_first ? NextSerial(lane) : random_.Next();
      if (priority < best) continue;
      best = priority;
      chosen = lane;
    }
    if (chosen == kNoLane) return done_.Covers(target);
    RunNext(chosen);
  }
}

void Scheduler::Relieve() {
  while (pending_ > kMaxPending || busy_lanes_ > kMaxBusyLanes) {
    size_t oldest = kNoLane;
    for (size_t lane = 0; lane < lanes_.size(); ++lane) {
      if (lanes_[lane].queue.empty()) continue;
      if ((oldest == kNoLane || NextSerial(lane) < NextSerial(oldest)) && CanRun(lane)) {
        oldest = lane;
      }
    }
    if (oldest == kNoLane) return;
    RunNext(oldest);
  }
}

void Scheduler::Abandon() {
  for (Lane& lane : lanes_) lane.queue.clear();
  pending_ = busy_lanes_ = 0;
  done_.Join(issued_);
  observed_.Join(issued_);
}

}  // namespace libpager::sim
