#pragma once

#include <vector>

#include "libpager/paging/tenant.h"

namespace libpager {

// Decides which tenants are active, and divides the budget among those. It counts in steps and
// never in time, so its choices repeat. The pager's lock guards it.
class Tenancy {
 public:
  const std::vector<Tenant*>& tenants() const { return tenants_; }

  uint64_t rounds() const { return rounds_; }

  void Add(Tenant& tenant) { tenants_.push_back(&tenant); }
  void Remove(Tenant& tenant);

  // These make new plans. Frames change hands only when a page needs one.
  void SetBudget(Bytes frame_budget);
  void SetPriority(Tenant& tenant, int32_t priority);
  void Deactivate(Tenant& tenant);
  void BeforePin(Tenant& tenant, size_t weights);

  // The smallest frame budget in which each tenant can pin its widest weight.
  Bytes MinimumBudget() const;
  // The size of the vbars that are not unloaded.
  Bytes LoadedBytes() const;

 private:
  bool RanLately(const Tenant& tenant) const;
  void Activate(Tenant& tenant);
  void EndStep(Tenant& tenant);
  void Divide();

  std::vector<Tenant*> tenants_;
  const Tenant* last_to_pin_ = nullptr;
  Bytes budget_ = 0;
  uint64_t rounds_ = 0;  // Steps finished by any tenant.
};

}  // namespace libpager
