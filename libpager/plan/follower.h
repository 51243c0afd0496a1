#pragma once

#include <optional>
#include <vector>

#include "libpager/plan/cycle.h"

namespace libpager {

// Watches a model's pins: knows where in the cycle they are, and learns a new cycle when they keep
// departing from it.
class Follower {
 public:
  // A pin may skip uses of up to `negligible` bytes in all and still count as following the cycle.
  Follower(const Manifest& manifest, Cycle guess, Bytes negligible);

  const Cycle& cycle() const { return cycle_; }

  // The next use expected, counted over all steps: cycle()[position() % cycle().size()].
  int64_t position() const { return position_; }

  bool between_steps() const { return index_ == 0; }

  // The number of pins that make a step, as far as is known.
  size_t step_length() const { return cycle_.empty() ? manifest_.weights().size() : cycle_.size(); }

  // Takes those weights out of the cycle. Returns whether it had any.
  bool Exclude(const std::vector<bool>& weights);

  // Notes a pin, and returns its ticket. Tickets are consecutive.
  uint64_t Pinned(WeightId weight, bool joins_previous);
  void Unpinned(uint64_t ticket);

  // Looks back over the pins when it is time to. Returns whether the cycle changed.
  bool Review();

 private:
  struct Record {
    Use use;
    uint32_t expected_held_over;
  };

  void Adopt(Cycle cycle);
  bool Advance(WeightId weight);
  bool IsJustAhead(size_t from, size_t to) const;
  Record& At(uint64_t ticket) { return history_[ticket & (history_.size() - 1)]; }

  const Manifest& manifest_;
  const Bytes negligible_;

  Cycle cycle_;
  std::vector<Bytes> bytes_before_;             // Of each use, and of the end.
  std::vector<std::vector<uint32_t>> uses_of_;  // Each weight's places in the cycle.
  int64_t position_ = 0;
  size_t index_ = 0;               // position_, within the cycle.
  std::optional<size_t> jump_to_;  // Where the last pin, which was out of place, would lead.

  std::vector<Record> history_;  // A ring.
  uint64_t tickets_ = 0;
  uint64_t reviewed_at_ = 0;
  bool is_guess_ = true;
  bool surprised_ = false;
  size_t doubt_ = 0;  // Grows while most pins are out of place.
};

}  // namespace libpager
