#pragma once

#include <memory>

#include "libpager/base/error.h"
#include "libpager/paging/checker.h"
#include "libpager/paging/headroom.h"
#include "libpager/paging/host_budget.h"
#include "libpager/paging/loans.h"
#include "libpager/paging/membership.h"
#include "libpager/paging/recent_pins.h"

namespace libpager {

// One device and one budget, and the parts that its vbars share. Thread-safe. Every Vbar must be
// destroyed before it.
class Pager {
 public:
  explicit Pager(const Options& options);

  void SetBudget(Bytes budget);
  void SetHeadroom(Bytes headroom);
  void MakeRoom(Bytes bytes);
  // Of the whole pager, or of one vbar.
  pager_stats Stats(AddressSpace* only = nullptr);

  // Releases what is still retiring, so that destruction leaks nothing. Throws if a vbar is open.
  void Shut();

  // Throws PAGER_ERROR_INTERNAL if the page table contradicts itself. For tests and stress runs.
  void CheckInvariants();

  // A vbar's part of the page table comes and goes by these. To be removed, it must map nothing.
  void Add(AddressSpace& space);
  void Remove(AddressSpace& space);
  // Under the lock, before that many of its weights are pinned. Its plan may then be stale.
  void BeginUse(AddressSpace& space, size_t weights);

  // Rethrows the exception in flight. The first to find the device lost adds what was pinned.
  [[noreturn]] void Rethrow();

  const Options& options() const { return options_; }
  Log& log() { return log_; }
  Device& device() const { return *device_; }
  Link& link() { return link_; }
  HostPool& host() { return host_; }
  Readers& readers() { return readers_; }
  PagerLock& lock() { return lock_; }
  Headroom& headroom() { return headroom_; }
  HostBudget& host_budget() { return host_budget_; }
  Loans& loans() { return loans_; }
  Membership& membership() { return membership_; }
  // Null unless PAGER_CHECK is set.
  Checker* checker() { return checker_.get(); }

  // The lock guards these.
  Scheduler& scheduler() { return scheduler_; }
  HostTier& host_tier() { return host_tier_; }
  PageTable& table() { return table_; }
  Budget& budget() { return budget_; }
  RecentPins& recent_pins() { return recent_pins_; }

 private:
  Bytes LeastBudgetWith(AddressSpace& space);

  const Options options_;
  Log log_;
  const std::unique_ptr<Device> device_;
  Link link_;
  HostPool host_;
  Readers readers_{host_};

  PagerLock lock_{link_};
  Scheduler scheduler_;
  HostTier host_tier_{host_, scheduler_};
  PageTable table_{link_, lock_, host_.registrar(), host_tier_, options_.budget};
  RecentPins recent_pins_;
  Counters closed_counters_;
  bool has_reported_loss_ = false;

  const std::unique_ptr<Checker> checker_;
  HostBudget host_budget_{lock_, table_, scheduler_, host_tier_, host_};
  Budget budget_{lock_, table_, scheduler_, host_, options_.budget};
  Headroom headroom_{lock_, table_, scheduler_, budget_, link_};
  Loans loans_{*this};
  Membership membership_{*this};  // Last, since its thread calls the rest.
};

}  // namespace libpager
