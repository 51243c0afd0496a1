// Vector clocks. A lane is a numbered sequence of operations; streams borrow lanes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace libpager::sim {

// Names one operation. A lane's ticks start at 1 and never restart.
struct Stamp {
  size_t lane = 0;
  uint64_t tick = 0;
};

// A set of operations, with everything earlier on their lanes.
class Clock {
 public:
  size_t lanes() const { return ticks_.size(); }
  uint64_t operator[](size_t lane) const { return lane < ticks_.size() ? ticks_[lane] : 0; }
  // The virtual time at which the last of them ends.
  uint64_t nanoseconds() const { return nanoseconds_; }

  bool Covers(Stamp stamp) const { return stamp.tick <= (*this)[stamp.lane]; }
  bool Covers(const Clock& other) const {
    for (size_t lane = 0; lane < other.lanes(); ++lane) {
      if (other.ticks_[lane] > (*this)[lane]) return false;
    }
    return true;
  }

  void Add(Stamp stamp) {
    if (stamp.lane >= lanes()) ticks_.resize(stamp.lane + 1);
    ticks_[stamp.lane] = std::max(ticks_[stamp.lane], stamp.tick);
  }
  void Join(const Clock& other) {
    if (other.lanes() > lanes()) ticks_.resize(other.lanes());
    for (size_t lane = 0; lane < other.lanes(); ++lane) {
      ticks_[lane] = std::max(ticks_[lane], other.ticks_[lane]);
    }
    nanoseconds_ = std::max(nanoseconds_, other.nanoseconds_);
  }
  void Spend(uint64_t earliest_start, uint64_t duration) {
    nanoseconds_ = std::max(nanoseconds_, earliest_start) + duration;
  }

 private:
  std::vector<uint64_t> ticks_;
  uint64_t nanoseconds_ = 0;
};

}  // namespace libpager::sim
