#include "libpager/paging/lease_table.h"

#include "libpager/base/error.h"

namespace libpager {

void LeaseTable::RequireNone() const {
  if (count_ > 0)
    Fail(PAGER_ERROR_BUSY, "the vbar still has {} lease{}", count_, count_ == 1 ? "" : "s");
}

void LeaseTable::RequireNoConflict(const Lease& lease, bool is_capturing) const {
  if (lease.access == Access::kGraph) RequireNone();
  if (lease.access == Access::kExperts && (has_experts_ || writers_ > 0)) {
    Fail(PAGER_ERROR_BUSY, "the experts are busy: {}",
         has_experts_ ? "their cache has one lease at a time" : "the vbar has a write lease");
  }
  if (lease.access == Access::kWrite && has_experts_) {
    Fail(PAGER_ERROR_BUSY, "'{}' is busy: the vbar's expert cache has a lease",
         Printable(lease.Name(manifest_)));
  }
  if (has_graph_) {
    Fail(PAGER_ERROR_BUSY, "'{}' is busy: a graph is being {}, and has the whole model",
         Printable(lease.Name(manifest_)), is_capturing ? "captured" : "launched");
  }
  for (const WeightId weight : lease.weights) {
    if (Holds(weight) && (lease.access == Access::kWrite || weights_[weight].writing)) {
      Fail(PAGER_ERROR_BUSY, "'{}' is busy: another lease holds it, and a write lease is exclusive",
           Printable(manifest_.weights()[weight].name));
    }
  }
}

void LeaseTable::RequireRoomForExperts(bool is_capturing) const {
  Lease lease;
  lease.access = Access::kExperts;
  RequireNoConflict(lease, is_capturing);
}

void LeaseTable::Add(const Lease& lease) {
  has_experts_ |= lease.access == Access::kExperts;
  ++count_;
  if (lease.in_place) ++in_place_;
  if (lease.access == Access::kWrite) ++writers_;
  has_graph_ = lease.access == Access::kGraph;
  for (const WeightId weight : lease.weights)
    weights_[weight] = {weights_[weight].count + 1, lease.access == Access::kWrite};
}

void LeaseTable::Remove(const Lease& lease) {
  --count_;
  has_experts_ &= lease.access != Access::kExperts;
  if (lease.in_place) --in_place_;
  if (lease.access == Access::kWrite) --writers_;
  has_graph_ = false;
  for (const WeightId weight : lease.weights) --weights_[weight].count;
}

}  // namespace libpager
