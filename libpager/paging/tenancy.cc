#include "libpager/paging/tenancy.h"

#include <algorithm>

#include "libpager/plan/shares.h"

namespace libpager {

void Tenancy::Remove(Tenant& tenant) {
  std::erase(tenants_, &tenant);
  if (last_to_pin_ == &tenant) last_to_pin_ = nullptr;
  Divide();
}

void Tenancy::SetBudget(Bytes frame_budget) {
  budget_ = frame_budget;
  Divide();
  for (Tenant* tenant : tenants_) {
    if (!tenant->active) tenant->PlanFor(budget_);
  }
}

void Tenancy::SetPriority(Tenant& tenant, int32_t priority) {
  tenant.priority = priority;
  Divide();
}

void Tenancy::Deactivate(Tenant& tenant) {
  tenant.active = tenant.leases > 0;
  tenant.last_round.reset();
  tenant.next_to_load.reset();
  Divide();
}

Bytes Tenancy::MinimumBudget() const {
  Bytes minimum = 0;
  for (const Tenant* tenant : tenants_)
    minimum = std::max(minimum, tenant->layout.minimum_budget());
  return minimum;
}

Bytes Tenancy::LoadedBytes() const {
  Bytes bytes = 0;
  for (const Tenant* tenant : tenants_) bytes += tenant->unloaded ? 0 : tenant->layout.bytes();
  return bytes;
}

void Tenancy::BeforePin(Tenant& tenant, size_t weights) {
  if (tenant.pins - tenant.pins_at_step_end >= tenant.follower.step_length()) EndStep(tenant);
  if (!tenant.active) Activate(tenant);
  if (std::exchange(last_to_pin_, &tenant) != &tenant) tenant.steps_in_a_row = 0;
  tenant.last_round = rounds_;
  tenant.pins += weights;
  tenant.next_to_load.reset();
}

// Whether it has pinned since the others each had time for one step.
bool Tenancy::RanLately(const Tenant& tenant) const {
  return tenant.last_round && rounds_ - *tenant.last_round <= tenants_.size();
}

// A tenant that starts takes over from those with no lease: that is a switch. One that is back
// after a single step of theirs is taking turns with them, and then sharing streams less. But not
// if it ran for long before: that is a denoiser, between a decoder and the next prompt's encoder.
void Tenancy::Activate(Tenant& tenant) {
  const bool taking_turns = RanLately(tenant) && tenant.steps_in_a_row <= tenants_.size();
  for (Tenant* other : tenants_) {
    other->active = other->leases > 0 || (taking_turns && RanLately(*other));
  }
  tenant.active = true;
  Divide();
}

void Tenancy::EndStep(Tenant& tenant) {
  ++rounds_;
  ++tenant.steps_in_a_row;
  tenant.pins_at_step_end = tenant.pins;
  tenant.uploaded_in_last_step = tenant.counters.uploaded_bytes - tenant.uploaded_at_step_end;
  tenant.uploaded_at_step_end = tenant.counters.uploaded_bytes;
  tenant.ReviewPacking();
  tenant.ReviewRows();
  if (tenant.graph_bytes.empty()) tenant.PlanForGraphs(false);
  bool changed = false;
  for (Tenant* other : tenants_) {
    if (other == &tenant || !other->active || other->leases > 0 || RanLately(*other)) continue;
    other->active = false;
    changed = true;
  }
  if (changed) Divide();
}

void Tenancy::Divide() {
  std::vector<Claim> claims;
  claims.reserve(tenants_.size());
  for (const Tenant* tenant : tenants_) {
    claims.push_back(tenant->active ? Claim{tenant->priority, tenant->layout.minimum_budget(),
                                            tenant->layout.bytes()}
                                    : Claim{});
  }
  const std::vector<Bytes> shares = DivideBudget(budget_, claims);
  for (size_t i = 0; i < tenants_.size(); ++i) {
    tenants_[i]->share = shares[i];
    if (tenants_[i]->active) tenants_[i]->PlanFor(shares[i]);
  }
}

}  // namespace libpager
