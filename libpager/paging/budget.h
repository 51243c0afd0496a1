#pragma once

#include "libpager/memory/pager_lock.h"
#include "libpager/paging/page_table.h"

namespace libpager {

// How much a pager may take: the caller's limit, lowered to what the device can spare and to what a
// daemon grants. It has the page table keep to that.
class Budget {
 public:
  static constexpr Bytes kNoLimit = PAGER_BUDGET_AUTO;

  struct Affordable {
    Bytes bytes = 0;         // What left the headroom free at the last look.
    bool binds = false;      // Even beside a limit.
    bool is_margin = false;  // The headroom is only the one that the device insists on.
  };

  struct Grant {
    Bytes bytes = kNoLimit;
    Bytes ceiling = kNoLimit;  // With shared frames.
    Bytes secured = 0;         // A working set that is about to be taken into use.
    Bytes stray_bytes = 0;     // Shared frames from an earlier daemon, which count until dropped.
  };

  Budget(PagerLock& lock, PageTable& table, Scheduler& scheduler, HostPool& host, Bytes limit);

  // These take the pager's lock, and may wait.

  void SetLimit(Bytes limit);
  // Until the table is within the budget.
  void Await() {
    lock_.Overcome([this] { return Fit(); });
  }
  // Has them registered, once there is room for the driver's tables of them.
  void Register(FileWindows& windows);

  // The rest need the lock.

  Bytes limit() const { return limit_; }
  // Apply makes changes to these two take effect.
  Affordable& affordable() { return affordable_; }
  Grant& grant() { return grant_; }
  void NotePinned(Bytes bytes);

  // The least in which every model can run.
  Bytes Minimum() const;
  // What it would be if no other client of the daemon wanted any.
  Bytes Alone() const;
  // What it cannot give to those: the minimum, its graphs, and the most that it has lately pinned.
  Bytes WorkingSet() const;
  // What the grant allows of its own.
  Bytes Allowance() const;
  Bytes For(Bytes frames) const;
  Bytes BookkeepingOf(std::span<AddressSpace* const> spaces) const;
  // A new budget would move frames whose addresses a graph has built in.
  bool IsHeldByGraph() const;

  void Apply();
  void ApplyInBackground() {
    Apply();
    FitInBackground();
  }
  void SizeStore();
  void UpdateBookkeeping();
  void Unload(AddressSpace& space);
  Obstacle Fit();
  void FitInBackground() {
    if (table_.has_excess()) StartFitting();
  }

 private:
  Bytes ForGraphs() const;
  void StartFitting();

  PagerLock& lock_;
  PageTable& table_;
  Scheduler& scheduler_;
  HostPool& host_;
  const DeviceInfo& device_ = host_.link().device().info();

  Bytes limit_;
  Affordable affordable_;
  bool has_fallen_short_ = false;  // What is affordable, of the limit.
  Grant grant_;
  std::array<Bytes, 2> most_pinned_{};  // In this step, and in the last.
  uint64_t most_pinned_round_ = 0;
  bool is_fitting_ = false;
  Background fitter_;
};

// The files that the vbars have registered, or are about to.
Bytes RegisteredBytes(std::span<AddressSpace* const> spaces);

}  // namespace libpager
