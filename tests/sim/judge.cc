#include "tests/sim/judge.h"

namespace libpager::sim {
namespace {

// Bounds the cost of an allocation that is used in ever new pieces, with the host never looking.
constexpr size_t kMaxTouches = 512;

bool Overlaps(const Touch& touch, uint64_t begin, uint64_t end) {
  return touch.begin < end && begin < touch.end;
}

// Whether all that would race with `earlier` also races with `later`, which is ordered after it.
bool Supersedes(const Touch& later, const Touch& earlier) {
  return later.begin <= earlier.begin && earlier.end <= later.end &&
         (later.writes || !earlier.writes);
}

}  // namespace

bool History::Add(const Touch& touch, const Clock& after, const Scheduler& scheduler,
                  Touch& rival) {
  bool races = false;
  std::erase_if(touches_, [&](const Touch& earlier) {
    if (scheduler.observed().Covers(earlier.stamp)) return true;
    if (!Overlaps(earlier, touch.begin, touch.end)) return false;
    if (after.Covers(earlier.stamp)) return Supersedes(touch, earlier);
    if (earlier.writes || touch.writes) {
      races = true;
      rival = earlier;
    }
    return false;
  });
  if (touches_.size() >= kMaxTouches) {
    const auto oldest_done = std::ranges::find_if(
        touches_, [&](const Touch& earlier) { return scheduler.done().Covers(earlier.stamp); });
    if (oldest_done != touches_.end()) touches_.erase(oldest_done);
  }
  touches_.push_back(touch);
  return races;
}

bool History::HasPendingWrite(uint64_t begin, uint64_t end, const Scheduler& scheduler) const {
  return std::ranges::any_of(touches_, [&](const Touch& touch) {
    return touch.writes && Overlaps(touch, begin, end) && !scheduler.done().Covers(touch.stamp);
  });
}

void Users::Add(const Touch& touch) {
  for (Touch& last : last_) {
    if (last.stamp.lane != touch.stamp.lane) continue;
    last = touch;
    return;
  }
  last_.push_back(touch);
}

const Touch* Users::Unfinished(const Scheduler& scheduler) const {
  for (const Touch& last : last_) {
    if (!scheduler.observed().Covers(last.stamp)) return &last;
  }
  return nullptr;
}

}  // namespace libpager::sim
