#pragma once

#include "libpager/paging/frame_pool.h"

namespace libpager {

// Which frame has which page's bytes, within the budget. Nothing here waits: where a wait is
// needed, the obstacle is returned. The pager's lock guards it.
class PageTable {
 public:
  PageTable(Link& link, Registrar& registrar, Bytes budget)
      : link_(link), registrar_(registrar), pool_(link.device(), link.trace()), budget_(budget) {}

  FramePool& pool() { return pool_; }
  Bytes budget() const { return budget_; }
  Bytes frame_budget() const { return budget_ - std::min(budget_, bookkeeping_bytes_); }
  Bytes bookkeeping_bytes() const { return bookkeeping_bytes_; }
  Bytes device_bytes() const { return pool_.bytes() + bookkeeping_bytes_; }
  Bytes peak_bytes() const { return peak_bytes_; }
  Bytes pinned_bytes() const { return pinned_bytes_; }

  // Trim makes these take effect.
  void SetBudget(Bytes budget) { budget_ = budget; }
  void SetBookkeeping(Bytes bytes) { bookkeeping_bytes_ = bytes; }

  // A pinned page has a frame's worth of the budget set aside, whether or not it is held yet.
  void Pin(Tenant& tenant, PageRange range);
  void Unpin(Tenant& tenant, PageRange range);

  // Makes a pinned page held, or says what to wait for first.
  Obstacle Demand(Page& page);

  // Starts the fills of the tenant's plan that are due. It never fails: a pin will try again.
  void Prefetch(Tenant& tenant) noexcept;

  // Retires unpinned frames until the rest fit the budget.
  void Trim();

 private:
  // A frame for a page, or what to wait for. Neither, if a prefetch cannot have one yet.
  struct Choice {
    Frame* frame = nullptr;
    Obstacle obstacle;
  };

  Choice Choose(Page& page, Urgency urgency);
  Choice Acquire(Page& page, Urgency urgency);
  Obstacle Fill(Page& page, Frame& frame, Urgency urgency);

  Link& link_;
  Registrar& registrar_;
  FramePool pool_;
  Bytes budget_;
  Bytes bookkeeping_bytes_ = 0;
  Bytes peak_bytes_ = 0;
  Bytes pinned_bytes_ = 0;
};

}  // namespace libpager
