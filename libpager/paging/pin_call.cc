#include "libpager/paging/pin_call.h"

#include <algorithm>

#include "libpager/base/ordering.h"
#include "libpager/paging/capture.h"
#include "libpager/paging/changed_files.h"
#include "libpager/paging/placement.h"

namespace libpager {
namespace {

bool IsThere(const Page& page) { return page.is_complete() && page.filling == nullptr; }

}  // namespace

bool PinCall::Run() try {
  if (Grant()) return true;
  RollBack();
  return false;
} catch (...) {
  RollBack();
  if (MayTryAgain()) return false;
  pager_.Rethrow();
}

// Returns false if the driver refused a file that was to be read in place, which is now known.
bool PinCall::Grant() {
  pager_.device().ThrowIfLost();
  RequireBytesOf(lease_, space_, pager_.lock(), /*may_wait=*/true);
  const size_t asked_spans = lease_.spans.size();
  if (lease_.stream && pager_.device().IsCapturing(*lease_.stream)) {
    JoinCapture();
    return true;
  }
  pager_.membership().NoteUse();
  pager_.headroom().Follow(lease_.access == Access::kGraph);
  if (!TakeAtOnce()) {
    pager_.lock().Overcome([this] { return Bring(); }, &space_.counters.host_waits, name());
  }
  if (lease_.spans.size() > asked_spans)
    RequireBytesOf(lease_, space_, pager_.lock(), /*may_wait=*/true);
  if (lease_.in_place && !FindAddressesInPlace()) return false;
  if (lease_.footprint != nullptr) CommitFootprint();
  OrderAfterFills();
  if (ReadsFilesItself()) lease_.passes = space_.source.origins().files().Lend();
  // A change that was found meanwhile has left its file's part of the pages unfilled.
  RequireBytesOf(lease_, space_, pager_.lock(), /*may_wait=*/false);
  edits_.Apply();
  if (timed_) {
    const Lock lock(pager_.lock());
    space_.planner.meter()->AfterPin(*timed_, lease_.stream.value_or(Stream::kNull));
  }
  if (Checker* checker = pager_.checker()) checker->Verify(space_, lease_, "when it was pinned");
  if (lease_.access == Access::kWrite) pager_.host_budget().ReserveOverlays(space_, lease_);
  return true;
}

// After the exception in flight.
bool PinCall::MayTryAgain() {
  // A fill from before the change failed. The next one leaves the file out.
  if (StatusInFlight() == PAGER_ERROR_FILE_CHANGED && NeedsOnlyEdits(lease_, space_, pager_.lock()))
    return true;
  return (lacked_room_ && pager_.loans().RecallLoans()) ||
         (refused_bytes_ > 0 && pager_.membership().AskForPins(refused_bytes_)) ||
         pager_.headroom().GiveWayAfterRefusal();
}

// Gives back the frames that the pin created, its prefetches' included.
void PinCall::RollBack() noexcept try {
  if (!has_begun_ || (!lease_.is_held() && lacked_room_)) return;
  pager_.lock().OvercomeEvenIfLost([this] {
    FramePool& pool = pager_.table().pool();
    if (!std::exchange(has_begun_, false)) return pool.Reap();
    edits_.Abandon();
    if (lease_.is_held()) unpinner_.Release(lease_);
    if (std::exchange(lease_.in_place, false)) lease_.pages.swap(pages_in_place_);
    if (pool.creations() == first_new_frame_) return Obstacle{};
    pool.RetireUnpinned(&space_, first_new_frame_);
    pool.store().TrimUnused();
    return pool.Reap();
  });
} catch (const std::exception& error) {
  pager_.log().Warn(Format("cannot give back the memory of a failed pin: {}", error.what()));
}

void PinCall::JoinCapture() {
  if (lease_.changes_memory()) {
    Fail(PAGER_ERROR_UNSUPPORTED, "a stream that is capturing a CUDA graph can only pin to read");
  }
  {
    const Lock lock(pager_.lock());
    if (space_.capture == nullptr) {
      Fail(PAGER_ERROR_UNSUPPORTED,
           "the stream is capturing a CUDA graph with no capture scope, so a replay would read "
           "unpinned memory: use pager_capture_begin(), or libpager.torch.capture()");
    }
    lease_.in_place = CouldReadInPlace() && ShouldReadInPlace();
  }
  lease_.in_place = lease_.in_place && FindAddressesInPlace();
  if (lease_.in_place) lease_.pages.clear();

  const Lock lock(pager_.lock());
  if (space_.capture == nullptr) Fail(PAGER_ERROR_UNSUPPORTED, "the capture scope has ended");
  space_.capture->Pin(lease_);
  if (lease_.in_place) return;
  for (Lease::Span& span : lease_.spans) span.address = space_.AddressOf(span.tensor);
}

// Most pins meet no obstacle, and are too short to look for one.
bool PinCall::TakeAtOnce() {
  const Lock lock(pager_.lock());
  RequireAdmissible();
  first_new_frame_ = pager_.table().pool().creations();
  has_begun_ = true;
  const size_t uses =
      lease_.access == Access::kGraph ? space_.follower.step_length() : lease_.weights.size();
  pager_.BeginUse(space_, CouldReadInPlace() ? 0 : uses);
  keeper_.BeforePin();
  if (space_.planner.is_stale() || space_.placement != SlotPlacing::kDone || PlacesBuffers())
    return false;
  Admit();
  if (!IsAllThere()) return false;
  Take();
  return true;
}

Obstacle PinCall::Bring() {
  if (!lease_.is_held()) {
    RequireAdmissible();
    // It waits for one plan at most: any plan is correct.
    if (Obstacle planning = space_.UpdatePlan(); planning && !std::exchange(has_planned_, true))
      return planning;
    if (lease_.whole_weights || lease_.footprint != nullptr) {
      Obstacle placing = PlaceSlots(pager_.table(), space_);
      if (placing && !placing.awaits_idle) return placing;
      if (placing) keeper_.NoteWork();
    }
    if (Obstacle placing =
            PlacesBuffers() ? pager_.table().PlaceBuffers(space_, lease_) : Obstacle{})
      return placing;
    Admit();
  }
  std::optional<Obstacle> claiming;
  while (!claiming) {
    if (Obstacle obstacle = FillMissing()) return obstacle;
    claiming = edits_.Claim();
  }
  if (!*claiming) Take();
  return std::move(*claiming);
}

// In the first step of a packed plan.
bool PinCall::PlacesBuffers() const {
  return !space_.plan().buffers.empty() && space_.steps_under_plan() == 0 &&
         lease_.access == Access::kRead && lease_.whole_weights && !space_.planner.is_stale();
}

void PinCall::RequireAdmissible() {
  CacheClaims& claims = pager_.host_budget().claims();
  if (claims.are_given_up()) claims.Review();
  space_.leases.RequireNoConflict(lease_, space_.capture != nullptr);
  if (lease_.access == Access::kGraph) RequireReplayable();
}

void PinCall::Admit() {
  if (!lease_.whole_weights) WidenToEdits(space_, lease_);
  if (lease_.changes_memory() && Keeps(Ordering::kUnshareBeforeWrite)) StopSharing();
  const bool could_be_in_place = CouldReadInPlace();
  const bool in_cycle = lease_.whole_weights && !could_be_in_place;
  // The work of a lease with no stream is on the host's clock.
  const bool has_clock = lease_.stream || pager_.device().info().is_host;
  if (StepMeter* meter = space_.planner.meter(); meter != nullptr && in_cycle && has_clock)
    timed_ = meter->BeforePin(lease_.stream.value_or(Stream::kNull));
  if (lease_.whole_weights && !pager_.options().sync && !pager_.options().check)
    pager_.table().Prefetch(space_);
  lease_.in_place = could_be_in_place && ShouldReadInPlace();
  if (lease_.in_place) pages_in_place_.swap(lease_.pages);
  SetAside();

  lease_.lessor = &unpinner_;
  space_.leases.Add(lease_);
  lease_.first_ticket.reset();
  for (const WeightId weight : lease_.weights) {
    pager_.recent_pins().Note({&space_, weight});
    if (!in_cycle) continue;
    const uint64_t ticket = space_.follower.Pinned(weight, lease_.first_ticket.has_value());
    if (!lease_.first_ticket) lease_.first_ticket = ticket;
  }
}

void PinCall::RequireReplayable() const {
  const GraphFootprint& footprint = *lease_.footprint;
  for (const GraphFootprint::Buffer& buffer : footprint.buffers) {
    if (buffer.page->bank) buffer.page->bank->check();
  }
  if (!space_.source.edits().empty())
    Fail(PAGER_ERROR_BUSY, "the weights were edited while the graph was being pinned");
  if (footprint.uses_sources && footprint.source_version != space_.source.version()) {
    Fail(PAGER_ERROR_UNSUPPORTED,
         "the weights were edited or reverted since this graph was captured: capture it again");
  }
}

// What is to be written gets frames of its own, filled from the source.
void PinCall::StopSharing() {
  FramePool& pool = pager_.table().pool();
  if (pool.live_shared_bytes() == 0) return;
  for (const PageId id : lease_.footprint ? lease_.footprint->streamed : lease_.DistinctPages()) {
    const Page& page = space_.pages[id];
    if (!page.held || !page.is_shared()) continue;
    if (page.pins > 0) {
      Fail(PAGER_ERROR_BUSY,
           "'{}' is busy: a write must copy a page that other programs share, and another lease "
           "holds that page",
           Printable(name()));
    }
    pool.Retire(*page.frame);
    pager_.membership().NoteChange();
  }
}

// The budget for all of its pages at once, so that the pin can always finish.
void PinCall::SetAside() {
  PageTable& table = pager_.table();
  const Bytes pinned_before = table.pinned_bytes();
  table.Pin(space_, lease_);
  if (table.pinned_bytes() > std::max(pinned_before, table.own_frame_budget())) {
    refused_bytes_ = table.pinned_bytes();
    table.Unpin(space_, lease_);
    lacked_room_ = true;
    RefuseForRoom();
  }
  pager_.budget().NotePinned(Less(table.pinned_bytes(), space_.SpareBankBytes()));
}

void PinCall::RefuseForRoom() {
  const PageTable& table = pager_.table();
  const Bytes frames = lease_.footprint ? lease_.footprint->device_bytes
                                        : space_.layout.Size(lease_.DistinctPages());
  const Bytes needed =
      RoundUp(frames, pager_.device().info().granularity) + table.bookkeeping_bytes();
  if (needed > table.own_budget()) {
    Fail(PAGER_ERROR_BUDGET_TOO_SMALL,
         "a budget of {} is too small to pin '{}'{} with all that goes with it; the smallest that "
         "works is {} ({} bytes)",
         FormatSize(table.own_budget()), Printable(name()),
         lease_.weights.size() > 1 ? Format(" and {} more", lease_.weights.size() - 1) : "",
         FormatSizeAtLeast(needed), needed);
  }
  Fail(PAGER_ERROR_BUSY,
       "the budget is busy: pinning '{}' takes {}, and other leases{} hold {} of {}",
       Printable(name()), FormatSize(needed), table.loan_bytes() > 0 ? " and allocations" : "",
       FormatSize(table.pinned_bytes() + table.loan_bytes()), FormatSize(table.own_budget()));
}

bool PinCall::CouldReadInPlace() const {
  return lease_.access == Access::kRows &&
         std::ranges::all_of(lease_.spans, [&](const Lease::Span& span) {
           return space_.source.MayReadInPlace(span.tensor);
         });
}

bool PinCall::ReadsFilesItself() const {
  const auto is_copied = [&](const Lease::Span& span) {
    return space_.source.ReadsCopyOf(span.tensor);
  };
  return lease_.in_place ? !std::ranges::all_of(lease_.spans, is_copied)
                         : lease_.footprint != nullptr;
}

bool PinCall::ShouldReadInPlace() {
  return space_.share < space_.layout.bytes() &&
         std::ranges::any_of(
             lease_.pages,
             [&](PageRange range) { return !std::ranges::all_of(space_.In(range), &Page::held); });
}

// Its pages are all held.
void PinCall::Take() {
  for (const PageRange range : lease_.pages) {
    for (Page& page : space_.In(range)) {
      space_.cache.Touch(page, space_.planner.units(), lease_.whole_weights);
      if (!page.writes.empty() && page.writes.Prune() != nullptr) fences_.Add(page.writes);
      // The checking mode reads overlays on the host, so their write-backs must have landed.
      if ((lease_.changes_memory() && Keeps(Ordering::kWriteAfterReads)) || pager_.options().check)
        fences_.Add(page.reads);
    }
  }
  if ((lease_.in_place || lease_.footprint != nullptr) &&
      Keeps(Ordering::kReadInPlaceAfterWriteBack) && space_.table_write_backs.Prune() != nullptr)
    fences_.Add(space_.table_write_backs);
  if (lease_.in_place) return;
  for (Lease::Span& span : lease_.spans) span.address = space_.AddressOf(span.tensor);
}

bool PinCall::IsAllThere() {
  for (const PageRange range : lease_.pages) {
    for (const Page& page : space_.In(range)) {
      if (!IsThere(page)) return false;
    }
  }
  return lease_.footprint == nullptr;
}

Obstacle PinCall::FillMissing() {
  // A page that is a whole weight would be too much to move for a range.
  std::vector<const Segment*> only;
  if (!lease_.whole_weights && space_.layout.has_whole_weights())
    only = lease_.Segments(space_.manifest, space_.layout);
  Filler filler(space_, pager_.table().store(), pager_.lock(), Urgency::kDemand, only);
  std::optional<Obstacle> obstacle;
  while (!(obstacle = BringPages(filler))) {
    filler.Flush();
    Repack();
  }
  filler.Flush();
  return *obstacle || lease_.footprint == nullptr ? std::move(*obstacle) : MapAliases();
}

// These three return nothing if a page finds no place.
std::optional<Obstacle> PinCall::BringPages(Filler& filler) {
  // A fill that always fails would otherwise be started again for ever.
  for (const TransferPtr& transfer : std::exchange(transfers_, {})) {
    if (transfer->queued()) transfer->ThrowIfFailed();
  }
  if (lease_.footprint != nullptr) {
    if (auto obstacle = BringBuffers(filler); !obstacle || *obstacle) return obstacle;
  }
  for (const PageRange range : lease_.pages) {
    for (Page& page : space_.In(range)) {
      if (IsThere(page)) continue;
      if (auto obstacle = BringPage(page, filler); !obstacle || *obstacle) return obstacle;
    }
  }
  return Obstacle{};
}

std::optional<Obstacle> PinCall::BringPage(Page& page, Filler& filler) {
  std::optional<Obstacle> obstacle = pager_.table().Demand(page, filler, repacks_ > 0);
  if (obstacle && !*obstacle && page.filling != nullptr) transfers_.push_back(page.filling);
  return obstacle;
}

std::optional<Obstacle> PinCall::BringBuffers(Filler& filler) {
  for (const GraphFootprint::Buffer& wanted : lease_.footprint->buffers) {
    Page& buffer = *wanted.page;
    if (Obstacle filling = buffer.Settle()) return filling;
    if (auto obstacle = BringPage(buffer, filler); !obstacle || *obstacle) return obstacle;
    filler.Stock(wanted);
    if (buffer.filling != nullptr) transfers_.push_back(buffer.filling);
    if (!Keeps(Ordering::kLaunchAfterPackedWork)) continue;
    fences_.Add(buffer.Work());
    for (const PackedSlot& slot : buffer.packed_slots) fences_.Add(slot.work);
  }
  return Obstacle{};
}

// The lease's own pages can still move, since it has given out no address.
void PinCall::Repack() {
  PageTable& table = pager_.table();
  lacked_room_ = true;
  if (table.store().keeps_addresses() || table.pinned_bytes() > table.own_frame_budget()) {
    Fail(PAGER_ERROR_BUSY, "the budget is busy: it was lowered, and leases hold all of it");
  }
  uint64_t leases = 0;
  for (const AddressSpace* space : pager_.scheduler().spaces()) leases += space->leases.count();
  if (++repacks_ > (leases == 1 ? 2 : 1)) {
    Fail(PAGER_ERROR_BUSY,
         "the budget is busy: without virtual memory '{}' needs its room in one piece, and other "
         "leases are in the way",
         Printable(name()));
  }
  std::ranges::sort(lease_.pages, std::greater(),
                    [&](PageRange range) { return space_.layout.Units(range); });
  if (leases == 1) {
    for (Frame& frame : table.pool().frames()) table.pool().Retire(frame);
    // Last of all, since it waits until the device is idle.
    if (repacks_ == 2) table.store().Widen(table.pinned_bytes());
    return;
  }
  for (const PageId id : lease_.DistinctPages()) {
    const Page& page = space_.pages[id];
    if (page.held && page.pins == 1) table.pool().Retire(*page.frame);
  }
}

Obstacle PinCall::MapAliases() {
  const auto require_unmoved = [](bool unmoved) {
    if (unmoved) return;
    Fail(PAGER_ERROR_UNSUPPORTED,
         "without virtual memory a weight moves when it is evicted, and this graph's have: capture "
         "it again");
  };
  const bool keeps_addresses = pager_.table().store().keeps_addresses();
  for (const GraphFootprint::Place& place : lease_.footprint->places)
    require_unmoved(keeps_addresses || GraphFootprint::Place::Of(*place.page) == place);
  for (const auto& [id, holder] : lease_.footprint->aliases) {
    Frame& frame = *space_.pages[holder].frame;
    require_unmoved(frame.bytes >= space_.pages[id].bytes);
    if (Obstacle unfinished = pager_.table().pool().Map(space_.pages[id], frame)) return unfinished;
  }
  return {};
}

// No fill does that for these.
void PinCall::CommitFootprint() {
  FrameStore& store = pager_.table().store();
  for (const auto& [page, holder] : lease_.footprint->aliases) store.Commit(space_.pages[page]);
  for (const auto& [buffer, kept] : lease_.footprint->buffers) store.Commit(*buffer);
}

bool PinCall::FindAddressesInPlace() {
  return std::ranges::all_of(lease_.spans, [&](Lease::Span& span) {
    span.address = space_.source.AddressInPlace(span.tensor).value_or(0);
    return span.address != 0;
  });
}

void PinCall::OrderAfterFills() {
  for (const TransferPtr& transfer : transfers_) {
    if (!transfer->queued()) pager_.lock().Wait({.transfer = transfer}, name());
    transfer->ThrowIfFailed();
    fences_.Add(transfer->fences());
  }
  if (!lease_.stream || pager_.options().sync || pager_.options().check)
    return pager_.lock().Wait(fences_, space_.counters.host_waits, name());
  if (!Keeps(Ordering::kReadAfterFill)) return;
  for (const FencePtr& fence : fences_) fence->HoldBack(*lease_.stream);
}

}  // namespace libpager
