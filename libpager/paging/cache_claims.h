#pragma once

#include "libpager/paging/tenancy.h"

namespace libpager {

// Whether the models' files are in the page cache, whole. Once the host budget cannot hold them
// all, every tenant is pooled. Nothing here waits. The pager's lock guards it.
class CacheClaims {
 public:
  CacheClaims(HostPool& pool, const Tenancy& tenancy) : pool_(pool), tenancy_(tenancy) {}

  bool are_given_up() const { return given_up_; }
  // Whether the open models and their overlays leave room for these.
  bool LeaveRoomFor(const FileRanges& ranges) const;

  void GiveUp();
  // Gives up the oldest claim of a closed model that has more than `wanted`, or else that of an
  // open model's packed cache. Returns false if there is none.
  bool ForfeitLeftover(const FileRanges& wanted = {});

  // Of a tenant that is no longer in the tenancy.
  void Leave(Tenant& tenant);

  // Pools the tenants that could not be pooled before, and lets go of what queued copies no longer
  // read. Returns one of those that still do.
  Obstacle Review();

 private:
  struct Retiring {
    Source::Mappings mappings;
    std::vector<TransferPtr> transfers;
    FenceSet fences;

    Obstacle Unfinished();
  };

  bool ForfeitPackedCache();
  // With all the work that may read the tenant's mappings now.
  Retiring& Retire(const Tenant& tenant);
  void Discard(Source::Mappings mappings);

  HostPool& pool_;
  const Tenancy& tenancy_;
  bool given_up_ = false;
  std::list<Retiring> retiring_;
  std::list<std::shared_ptr<CacheClaim>> leftovers_;  // The oldest first.
};

}  // namespace libpager
