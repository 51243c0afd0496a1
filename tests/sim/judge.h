// Decides whether accesses are ordered. It looks at clocks, never at what happens to have run.
#pragma once

#include "tests/sim/scheduler.h"

namespace libpager::sim {

// What one queued operation does to one allocation.
struct Touch {
  uint64_t begin = 0;  // Offsets in the allocation, so that all aliases agree.
  uint64_t end = 0;
  bool writes = false;
  uint64_t address = 0;  // Of `begin`, as the program named it.
  uint64_t stream = 0;
  Stamp stamp;
};

// The touches of an allocation that a later one could still race with.
class History {
 public:
  // Adds a touch by work that follows `after`. If it races, returns true and sets `rival`.
  bool Add(const Touch& touch, const Clock& after, const Scheduler& scheduler, Touch& rival);
  bool HasPendingWrite(uint64_t begin, uint64_t end, const Scheduler& scheduler) const;

 private:
  std::vector<Touch> touches_;  // Oldest first.
};

// The last touch from each lane of something that can be freed.
class Users {
 public:
  void Add(const Touch& touch);
  // A touch that the host has not seen complete, or null.
  const Touch* Unfinished(const Scheduler& scheduler) const;

 private:
  std::vector<Touch> last_;
};

}  // namespace libpager::sim
