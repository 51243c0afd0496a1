#pragma once

#include "libpager/paging/edit_applier.h"
#include "libpager/paging/unpinner.h"

namespace libpager {

// One try at granting a lease: it is admitted to the page table, its pages are brought, and its
// stream is held back until their bytes are there.
class PinCall {
 public:
  PinCall(Pager& pager, AddressSpace& space, Unpinner& unpinner, PageKeeper& keeper, Lease& lease)
      : pager_(pager), space_(space), unpinner_(unpinner), keeper_(keeper), lease_(lease) {}

  // Returns false if it failed for a cause that is now gone, and another try is due.
  bool Run();

 private:
  bool Grant();
  bool TakeAtOnce();
  bool MayTryAgain();
  void RollBack() noexcept;
  void JoinCapture();

  // These run under the pager's lock.
  Obstacle Bring();
  void RequireAdmissible();
  void Admit();
  void RequireReplayable() const;
  void StopSharing();
  void SetAside();
  [[noreturn]] void RefuseForRoom();
  bool CouldReadInPlace() const;
  bool ShouldReadInPlace();
  bool ReadsFilesItself() const;
  bool PlacesBuffers() const;
  void Take();
  bool IsAllThere();
  Obstacle FillMissing();
  std::optional<Obstacle> BringPages(Filler& filler);
  std::optional<Obstacle> BringPage(Page& page, Filler& filler);
  std::optional<Obstacle> BringBuffers(Filler& filler);
  void Repack();
  Obstacle MapAliases();

  void CommitFootprint();
  bool FindAddressesInPlace();
  void OrderAfterFills();
  std::string_view name() const { return lease_.Name(space_.manifest); }

  Pager& pager_;
  AddressSpace& space_;
  Unpinner& unpinner_;
  PageKeeper& keeper_;
  Lease& lease_;
  EditApplier edits_{pager_, space_, lease_};

  bool has_begun_ = false;
  bool has_planned_ = false;
  uint64_t first_new_frame_ = 0;
  decltype(Lease::pages) pages_in_place_;  // Those that it would have needed otherwise.
  std::optional<StepMeter::Ticket> timed_;

  // What the lease's stream must be ordered after.
  FenceSet fences_;
  std::vector<TransferPtr> transfers_;

  Bytes refused_bytes_ = 0;  // What all leases would have pinned, if that was too much.
  bool lacked_room_ = false;
  int repacks_ = 0;  // How often its pages have been placed anew, tightly.
};

}  // namespace libpager
