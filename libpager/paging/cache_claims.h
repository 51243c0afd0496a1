#pragma once

#include "libpager/paging/scheduler.h"

namespace libpager {

// Whether the models' files are in the page cache. Once the host budget cannot hold them
// all, every vbar reads around the cache. Nothing here waits. The pager's lock guards it.
class CacheClaims {
 public:
  CacheClaims(HostPool& pool, const Scheduler& scheduler) : pool_(pool), scheduler_(scheduler) {}

  bool are_given_up() const { return given_up_; }
  // Whether the open models and their overlays leave room for these.
  bool LeaveRoomFor(const FileRanges& ranges) const;

  void GiveUp();
  // Gives up the oldest claim of a closed model that has more than `wanted`, or else an open
  // model's pinned copies. Returns false if there is none.
  bool ForfeitLeftover(const FileRanges& wanted = {});

  // Makes that much room for the vbar's pinned copies, in the background, by leaving out of its
  // claim the pages that no step reads. With no shortfall, it takes them in again as far as there
  // is room. Returns whether the claim has changed.
  bool Resize(AddressSpace& space, Bytes shortfall);

  // Of all the vbars that have no graph. Returns false if there are none.
  bool DropPinnedPages();

  // Of a vbar that is no longer in the scheduler.
  void Leave(AddressSpace& space);

  // Has the vbars bypass the cache that could not before, and lets go of what queued copies no
  // longer read. Returns one of those that still do.
  Obstacle Review();

 private:
  struct Retiring {
    Mappings mappings;
    std::vector<TransferPtr> transfers;
    FenceSet fences;

    Obstacle Unfinished();
  };

  // With all the work that may read the vbar's mappings now.
  Retiring& Retire(AddressSpace& space);
  void Discard(Mappings mappings);

  HostPool& pool_;
  const Scheduler& scheduler_;
  bool given_up_ = false;
  std::list<Retiring> retiring_;
  std::list<std::shared_ptr<CacheClaim>> leftovers_;  // The oldest first.
};

}  // namespace libpager
