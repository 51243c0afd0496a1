#pragma once

#include <vector>

#include "libpager/paging/address_space.h"

namespace libpager {

// Decides which vbars are active, and divides the budget among those. It counts in steps and
// never in time, so its choices repeat. The pager's lock guards it.
class Scheduler {
 public:
  const std::vector<AddressSpace*>& spaces() const { return spaces_; }

  uint64_t rounds() const { return rounds_; }

  void Add(AddressSpace& space) { spaces_.push_back(&space); }
  void Remove(AddressSpace& space);

  // These make plans stale. Frames change hands only when a page needs one. Under a budget that
  // `wavers` with free memory, a vbar's plan changes only as it pins, and so outlasts a dip.
  void SetBudget(Bytes frame_budget, bool wavers);
  void SetPriority(AddressSpace& space, int32_t priority);
  void Deactivate(AddressSpace& space);
  void BeforePin(AddressSpace& space, size_t weights);

  // Has every vbar follow its new plan. Until they are made, making one is the obstacle.
  Obstacle UpdatePlans() const;

  // The smallest frame budget in which each vbar can pin its widest weight.
  Bytes MinimumBudget() const;
  // The size of the vbars that are not unloaded.
  Bytes LoadedBytes() const;

 private:
  bool RanLately(const AddressSpace& space) const;
  void Activate(AddressSpace& space);
  void EndStep(AddressSpace& space);
  void Divide(bool keeps_residents = false);

  std::vector<AddressSpace*> spaces_;
  const AddressSpace* last_to_pin_ = nullptr;
  Bytes budget_ = 0;
  bool wavers_ = false;
  uint64_t rounds_ = 0;  // Steps finished by any vbar.
};

}  // namespace libpager
