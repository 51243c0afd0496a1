#pragma once

#include <thread>

#include "libpager/paging/budget.h"

namespace libpager {

// Keeps some of the device free for others, by telling the budget what is affordable. It is never
// less than the device's margin, so where there is one every budget gives way. Thread-safe.
class Headroom {
 public:
  Headroom(PagerLock& lock, PageTable& table, const Scheduler& scheduler, Budget& budget,
           Link& link);
  ~Headroom();

  Bytes bytes() const { return bytes_; }
  void Set(Bytes headroom);
  // For a budget with no limit, unless the caller has set one.
  void SetDefault();

  // Counts an allocation that is about to be made as taken already.
  void MakeRoom(Bytes bytes);
  // At each pin. It looks only now and then, unless told.
  void Follow(bool now);
  // Returns whether the exception in flight is for memory that others took since the last look, and
  // the budget has fallen, be it by another thread's look.
  bool GiveWayAfterRefusal() noexcept;

  // These need the pager's lock.

  // The next look sets the budget anew, since a graph no longer holds it up.
  void NoteStale() { is_stale_ = true; }
  // While no daemon keeps any free, it keeps the daemon's unless it has its own.
  void StandInForDaemon();
  void LeaveToDaemon();

 private:
  void JoinShim();
  void Watch(const std::stop_token& stop);
  DeviceMemory ReadMemory();
  void Look(bool anew, Bytes incoming = 0);
  Obstacle RetireUntilFree(Bytes bytes);
  std::string WarningOfMargin();
  std::string DescribeShortfall(Bytes reachable) const;

  PagerLock& lock_;
  PageTable& table_;
  const Scheduler& scheduler_;
  Budget& budget_;
  Device& device_;
  Log& log_;

  std::atomic<Bytes> bytes_ = device_.info().margin;
  Bytes least_ = device_.info().margin;
  std::atomic<uint32_t> pins_ = 0;
  Bytes present_ = 0;         // What is free, with all that the pager holds.
  Bytes highest_budget_ = 0;  // Since the last refusal.
  Bytes daemons_ = 0;
  bool is_stale_ = false;
  bool has_warned_ = false;
  bool has_warned_of_margin_ = false;
  std::jthread watcher_;  // Last, since it uses the rest.
};

}  // namespace libpager
