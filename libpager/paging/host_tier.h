#pragma once

#include "libpager/paging/scheduler.h"

namespace libpager {

// Divides the RAM that the models' files leave. Once it cannot hold them all, this says which pages
// it keeps and which are read ahead. Nothing here waits. The pager's lock guards it.
class HostTier {
 public:
  HostTier(HostPool& pool, const Scheduler& scheduler) : pool_(pool), scheduler_(scheduler) {}

  // Before a fill: gives the page a copy in RAM, if it should have one.
  void Provide(Page& page, Urgency urgency);
  // Starts to read the next pages of the plan that RAM does not keep. It never fails.
  void ReadAhead(AddressSpace& space) noexcept;

  // Whether only the room in RAM could stand in the way of pinning that much more.
  bool MayPin(Bytes bytes) const;
  // Room for a page that the device is to copy back. Null if that would cost a page of the disk its
  // place, or there is none.
  const PinnedPages::PinnedPage* PromisePinned(AddressSpace& space, PageId page, uint64_t content,
                                               Bytes bytes);
  // When the driver has failed to pin more. A quarter of that room is given back, for those who
  // cannot do without. Returns false if there was none to give.
  bool NoteRefusal(const Error& error);

  // Drops copies, and keeps room for that many more bytes of overlays until the next call.
  void ExpectOverlays(Bytes bytes);
  // How much of the overlays should go to the disk before they grow by `bytes`.
  Bytes OverlayExcess(Bytes bytes);
  // For copies and overlays together.
  Bytes Room() const;

  void NoteChange() { is_stale_ = true; }

  // In the order in which RAM gives up copies and overlays.
  enum class Need { kResident, kIdle, kOnDevice, kSpare, kKept };
  static Need NeedOf(const Page& page);

 private:
  void DivideIfStale();
  HostCandidate CandidateOf(const AddressSpace& space, PageId page) const;
  void Divide();
  void DropIdlePinned(Bytes bytes);
  // At the cost of copies that are needed less than `need`.
  bool MakeRoom(Bytes bytes, Need need);
  bool Keep(Page& page, Urgency urgency);
  Bytes PinnedBytes() const;
  bool TakeSpareRam(Bytes bytes);
  bool StartPassing(Page& page, Urgency urgency);

  HostPool& pool_;
  const Scheduler& scheduler_;
  bool is_stale_ = true;
  bool may_trim_ = false;
  Bytes streamed_bytes_ = 0;  // From files, in a step of each active vbar. None has a pinned copy.
  Bytes expected_overlay_bytes_ = 0;
  Bytes ahead_room_ = 0;
  Bytes copy_room_ = 0;
  std::optional<std::pair<uint64_t, Bytes>> last_look_;
  Bytes spare_ram_ = 0;
  uint64_t refused_until_ = 0;  // A round. Until then, the pinned pages stay within the next.
  Bytes most_pinned_ = 0;
};

}  // namespace libpager
