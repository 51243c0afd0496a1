#pragma once

#include "libpager/memory/pager_lock.h"
#include "libpager/paging/cache_claims.h"
#include "libpager/paging/page_table.h"

namespace libpager {

// The calls that need room in the host budget, and may have to wait for it or make it. Thread-safe.
class HostBudget {
 public:
  struct Promise {
    Bytes bytes;
    std::shared_ptr<HostBuffer> buffer;  // Null while it is wanted.
  };

  HostBudget(PagerLock& lock, const PageTable& table, const Scheduler& scheduler, HostTier& tier,
             HostPool& host)
      : lock_(lock), table_(table), scheduler_(scheduler), tier_(tier), host_(host) {}

  // The pager's lock guards it.
  CacheClaims& claims() { return claims_; }
  // Taken before the pager's lock. No overlay is spilled while it is held.
  Mutex& spilling() { return spilling_; }

  // Null if the model has to be read around the page cache.
  std::shared_ptr<CacheClaim> ClaimCache(const Manifest& manifest);
  // Sets aside what a write lease's bytes go back into.
  void ReserveOverlays(const AddressSpace& space, Lease& lease);

 private:
  void Keep(std::span<Promise> promises, std::string_view weight)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(spilling_);
  // Returns whether it found any to spill.
  bool SpillOverlays(Bytes incoming) ABSL_EXCLUSIVE_LOCKS_REQUIRED(spilling_);
  void AwaitHostMemory();
  void Place(HostBuffer& buffer, std::string_view weight);

  PagerLock& lock_;
  const PageTable& table_;
  const Scheduler& scheduler_;
  HostTier& tier_;
  HostPool& host_;
  CacheClaims claims_{host_, scheduler_};
  Mutex spilling_;
};

}  // namespace libpager
