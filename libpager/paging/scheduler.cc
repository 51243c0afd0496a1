#include "libpager/paging/scheduler.h"

#include <algorithm>

#include "libpager/plan/shares.h"

namespace libpager {

void Scheduler::Remove(AddressSpace& space) {
  std::erase(spaces_, &space);
  if (last_to_pin_ == &space) last_to_pin_ = nullptr;
  Divide();
}

void Scheduler::SetBudget(Bytes frame_budget, bool wavers) {
  budget_ = frame_budget;
  wavers_ = wavers;
  Divide(/*keeps_residents=*/true);
  for (AddressSpace* space : spaces_) {
    if (!wavers) space->steady_share = {};
    if (!space->active && (!wavers || space->unused))
      space->planner.SetBytes(budget_, /*keeps_residents=*/true);
  }
}

void Scheduler::SetPriority(AddressSpace& space, int32_t priority) {
  space.priority = priority;
  Divide();
}

void Scheduler::Deactivate(AddressSpace& space) {
  space.active = space.leases.count() > 0;
  space.last_round.reset();
  space.next_to_load.reset();
  Divide();
}

Obstacle Scheduler::UpdatePlans() const {
  for (AddressSpace* space : spaces_) {
    if (Obstacle planning = space->UpdatePlan()) return planning;
  }
  return {};
}

Bytes Scheduler::MinimumBudget() const {
  Bytes minimum = 0;
  for (const AddressSpace* space : spaces_) minimum = std::max(minimum, space->least_bytes());
  return minimum;
}

Bytes Scheduler::LoadedBytes() const {
  Bytes bytes = 0;
  for (const AddressSpace* space : spaces_) bytes += space->unloaded ? 0 : space->most_bytes();
  return bytes;
}

void Scheduler::BeforePin(AddressSpace& space, size_t weights) {
  if (space.cache.pins() - space.pins_at_step_end >= space.follower.step_length()) EndStep(space);
  if (!space.active) Activate(space);
  if (wavers_) {
    space.planner.SetBytes(space.steady_share.Follow(space.share, space.least_bytes()),
                           /*keeps_residents=*/true);
  }
  if (std::exchange(last_to_pin_, &space) != &space) space.steps_in_a_row = 0;
  space.last_round = rounds_;
  space.cache.CountPins(weights);
  space.next_to_load.reset();
}

// Whether it has pinned since the others each had time for one step.
bool Scheduler::RanLately(const AddressSpace& space) const {
  return space.last_round && rounds_ - *space.last_round <= spaces_.size();
}

// A vbar that starts takes over from those with no lease: that is a switch. One that is back
// after a single step of theirs is taking turns with them, and then sharing streams less. But not
// if it ran for long before: that is a denoiser, between a decoder and the next prompt's encoder.
void Scheduler::Activate(AddressSpace& space) {
  const bool taking_turns = RanLately(space) && space.steps_in_a_row <= spaces_.size();
  for (AddressSpace* other : spaces_) {
    other->active = other->leases.count() > 0 || (taking_turns && RanLately(*other));
  }
  space.active = true;
  Divide();
}

void Scheduler::EndStep(AddressSpace& space) {
  ++rounds_;
  ++space.steps_in_a_row;
  space.pins_at_step_end = space.cache.pins();
  space.EndStep();
  space.steady_share.EndStep(space.most_bytes());
  bool changed = false;
  for (AddressSpace* other : spaces_) {
    if (other == &space || !other->active || other->leases.count() > 0 || RanLately(*other))
      continue;
    other->active = false;
    changed = true;
  }
  if (changed) Divide();
}

// Models that come and go get the same plans each time, and so the same mappings.
void Scheduler::Divide(bool keeps_residents) {
  std::vector<Claim> claims;
  claims.reserve(spaces_.size());
  for (const AddressSpace* space : spaces_) {
    claims.push_back(space->active
                         ? Claim{space->priority, space->least_bytes(), space->most_bytes()}
                         : Claim{});
  }
  const std::vector<Bytes> shares = DivideBudget(budget_, claims);
  for (size_t i = 0; i < spaces_.size(); ++i) {
    spaces_[i]->share = shares[i];
    if (spaces_[i]->active && !wavers_) spaces_[i]->planner.SetBytes(shares[i], keeps_residents);
  }
}

}  // namespace libpager
