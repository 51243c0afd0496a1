#pragma once

#include "libpager/paging/filler.h"
#include "libpager/paging/frame_pool.h"
#include "libpager/paging/host_tier.h"
#include "libpager/paging/victim.h"

namespace libpager {

// Which frame has which page's bytes, within the budget. Nothing here waits: where a wait is
// needed, the obstacle is returned. The pager's lock guards it.
class PageTable {
 public:
  // A frame for a page, or what to wait for. Neither, if a prefetch cannot have one yet.
  struct Choice {
    Frame* frame = nullptr;
    Obstacle obstacle;

    bool empty() const { return frame == nullptr && !obstacle; }
  };

  PageTable(Link& link, PagerLock& lock, Registrar& registrar, HostTier& host_tier, Bytes budget)
      : link_(link),
        lock_(lock),
        registrar_(registrar),
        host_tier_(host_tier),
        pool_(link, lock),
        budget_(budget),
        own_budget_(budget) {}

  FramePool& pool() { return pool_; }
  const FramePool& pool() const { return pool_; }
  FrameStore& store() const { return pool_.store(); }
  Bytes budget() const { return budget_; }
  // For all frames, and for those of the vbars.
  Bytes memory_budget() const { return memory_budget_; }
  Bytes frame_budget() const { return Less(memory_budget(), loan_bytes_); }
  // The parts of those that need not be shared frames. Dropping one makes no room in these.
  Bytes own_budget() const { return own_budget_; }
  Bytes own_frame_budget() const { return Less(own_memory_budget_, loan_bytes_); }
  Bytes loan_bytes() const { return loan_bytes_; }
  Bytes bookkeeping_bytes() const { return bookkeeping_bytes_; }
  Bytes device_bytes() const { return pool_.taken_bytes() + charged_bytes_; }
  // The part of that which is not the store's.
  Bytes bytes_beside_store() const { return pool_.shared_bytes() + charged_bytes_; }
  bool is_over_budget() const { return !FitsBudget(pool_.taken_bytes()); }
  bool has_excess() const {
    return is_over_budget() || pool_.is_releasing() || store().is_above_size();
  }
  Bytes peak_bytes() const { return peak_bytes_; }
  Bytes pinned_bytes() const { return pinned_bytes_; }

  // Trim makes these take effect.
  void SetBudget(Bytes budget, Bytes own) {
    budget_ = budget;
    own_budget_ = own;
    memory_budget_ = ForMemory(budget);
    own_memory_budget_ = ForMemory(own);
  }
  void SetBookkeeping(Bytes bytes) {
    bookkeeping_bytes_ = bytes;
    charged_bytes_ = std::min(charged_bytes_, bytes);
    SetBudget(budget_, own_budget_);
  }
  void SetLoans(Bytes bytes) { loan_bytes_ = bytes; }
  // Room has been made for the bookkeeping, and the driver may now take it.
  void ChargeBookkeeping() { charged_bytes_ = bookkeeping_bytes_; }

  // A pinned page has a frame's worth of the budget set aside, whether or not it is held yet.
  void Pin(AddressSpace& space, const Lease& lease);
  void Unpin(AddressSpace& space, const Lease& lease);

  // For that much more of its own: now, and once the retiring frames have been released.
  bool HasRoom(Bytes bytes) const { return FitsBudget(pool_.bytes() + loan_bytes_ + bytes); }
  bool WillHaveRoom(Bytes bytes) const;
  // Gives the vbar a victim that has this size, and returns true. It retires any other.
  bool TakeOver(Frame& frame, AddressSpace& space, Bytes bytes);
  // For the page's vbar, of the first of these sizes, which the others will follow. Frames that are
  // in its way go, up to that standing.
  Choice NewFrame(const Page& page, std::span<const Bytes> sizes, Standing dearest);

  // Makes a pinned page held, or says what to wait for first. Nothing if pinned frames leave it no
  // place. With `tightly`, its frame is no larger than it is.
  std::optional<Obstacle> Demand(Page& page, Filler& filler, bool tightly);

  // Gives a place to the buffers that the lease's pages are to be packed into, or says what to wait
  // for first. One that finds no room is left out.
  Obstacle PlaceBuffers(AddressSpace& space, const Lease& lease);

  // Makes a frame for a loan that SetLoans has counted, or says what to wait for first. Nothing if
  // pinned frames leave it no place.
  std::optional<Obstacle> MakeLoan(Bytes bytes, Frame*& frame);
  void EndLoan(Frame& frame, const FenceSet& work);

  void MapShared(Page& page);

  // Starts the fills of the vbar's plan that are due, and the reads from disk of later ones. It
  // never fails: a pin will try again.
  void Prefetch(AddressSpace& space) noexcept;

  // Starts the fill of the next page that stays, if the vbar is loading and it need not wait.
  TransferPtr LoadNext(AddressSpace& space);

  // Retires unpinned frames until the rest fit the budget.
  void Trim();

 private:
  Bytes ForMemory(Bytes budget) const {
    return RoundDown(Less(budget, bookkeeping_bytes_), granularity_);
  }
  bool FitsBudget(Bytes all) const {
    return all <= memory_budget() && all - pool_.shared_bytes() <= own_memory_budget_;
  }
  bool WillHaveOwnRoom(Bytes bytes) const;

  void StartDueFills(AddressSpace& space);
  Choice Choose(Page& page, Urgency urgency);
  Choice Acquire(Page& page, Bytes bytes, Urgency urgency);
  Choice Squeeze(Page& page);
  std::optional<Obstacle> MakeRoom(const Page* page, std::span<const Bytes> sizes, Bytes lent,
                                   Standing dearest);
  bool Evacuate(Need need, Standing dearest);
  void NotePeak() { peak_bytes_ = std::max(peak_bytes_, device_bytes()); }
  Obstacle PlaceBufferOf(const Page& page);
  Obstacle Occupy(Page& page, Frame& frame);
  Obstacle Fill(Page& page, Frame& frame, Filler& filler);

  Link& link_;
  PagerLock& lock_;
  Registrar& registrar_;
  HostTier& host_tier_;
  FramePool pool_;
  const Bytes granularity_ = link_.device().info().granularity;
  Bytes budget_;
  Bytes own_budget_;
  Bytes bookkeeping_bytes_ = 0;
  Bytes memory_budget_ = ForMemory(budget_);  // Every pin asks, and a division is slow.
  Bytes own_memory_budget_ = memory_budget_;
  Bytes charged_bytes_ = 0;
  Bytes loan_bytes_ = 0;  // With those that are being made.
  Bytes peak_bytes_ = 0;
  Bytes pinned_bytes_ = 0;
};

}  // namespace libpager
