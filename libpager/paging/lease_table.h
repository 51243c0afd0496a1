#pragma once

#include "libpager/paging/lease.h"

namespace libpager {

// Counts one vbar's leases, and knows which may stand together. The pager's lock guards it.
class LeaseTable {
 public:
  explicit LeaseTable(const Manifest& manifest)
      : manifest_(manifest), weights_(manifest.weights().size()) {}

  uint64_t count() const { return count_; }
  bool has_any_in_place() const { return in_place_ > 0 || has_experts_; }
  bool has_experts() const { return has_experts_; }
  bool has_writer() const { return writers_ > 0; }
  bool has_graph() const { return has_graph_; }  // That lease is then the only one.
  bool Holds(WeightId weight) const { return weights_[weight].count > 0; }

  // These throw PAGER_ERROR_BUSY.
  void RequireNone() const;
  void RequireNoConflict(const Lease& lease, bool is_capturing) const;
  void RequireRoomForExperts(bool is_capturing) const;

  void Add(const Lease& lease);
  void Remove(const Lease& lease);

 private:
  struct Holders {
    uint32_t count = 0;
    bool writing = false;
  };

  const Manifest& manifest_;
  std::vector<Holders> weights_;
  uint64_t count_ = 0;
  uint64_t in_place_ = 0;
  uint64_t writers_ = 0;
  bool has_graph_ = false;
  bool has_experts_ = false;
};

}  // namespace libpager
