#pragma once

#include "libpager/paging/page_keeper.h"

namespace libpager {

// Ends one vbar's leases, and leaves a fence on all that their work may use. Thread-safe.
class Unpinner final : public Lessor {
 public:
  Unpinner(Pager& pager, AddressSpace& space, PageKeeper& keeper)
      : pager_(pager), space_(space), keeper_(keeper) {}

  void Unpin(Lease& lease, const std::optional<Event>& after) override;
  Log& log() const override { return pager_.log(); }

  // Under the pager's lock, for a lease whose work has its fences, or that has none.
  void Release(Lease& lease);

 private:
  FencePtr RecordEnd(const Lease& lease, const std::optional<Event>& after);
  FencePtr ShareEnd();
  void Guard(const Lease& lease, const FencePtr& end);
  void GuardFootprint(const GraphFootprint& footprint, const FencePtr& end);
  Lane::Queued WriteBack(std::span<const Overlay> overlays, const FencePtr& end);
  void UnpinSlowly(Lease& lease, const std::optional<Event>& after);

  Pager& pager_;
  AddressSpace& space_;
  PageKeeper& keeper_;
  // Of the latest leases. The pager's lock guards them.
  FencePtr shared_end_;
  uint32_t shared_end_leases_ = 0;
};

}  // namespace libpager
