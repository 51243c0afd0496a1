#include "libpager/paging/page_keeper.h"

#include "libpager/base/ordering.h"
#include "libpager/paging/placement.h"
#include "libpager/plan/packed_plan.h"

namespace libpager {
namespace {

// Nothing tells it when RAM comes free, or the driver refuses a file.
constexpr uint64_t kStepsPerRetry = 32;
// Raw copies would be wasted on a model that is about to pack, but that choice may never be made.
constexpr uint64_t kStepsToChoose = 12;

// A plan with new slots maps most pages in its first step, and the rest in its second. The driver
// holds up that work while it pins RAM, and for a millisecond a page behind a copy back.
constexpr uint64_t kStepsBeforePinning = 1;
constexpr uint64_t kStepsBeforeCopyingBack = 2;

// A slot that is being packed into matches no page.
uint64_t Unverified(uint64_t content) { return ~content; }

}  // namespace

void PageKeeper::FinishJobs() {
  if (CachedPages* caches = space_.source.packed().caches()) {
    if (caches->unfinished_check() != nullptr) NoteWork();
    caches->FinishChecks();
  }
  for (; !jobs_.empty() && (jobs_.front().end == nullptr || jobs_.front().end->Done());
       jobs_.pop_front())
    Finish(jobs_.front());
}

void PageKeeper::CatchUp() noexcept try {
  FinishJobs();
  if (std::exchange(steps_, space_.steps()) != space_.steps()) EndStep();
  if (space_.planner.is_for_graphs()) return;
  if (survey_.is_coding() && survey_.Advance()) UseSurvey();
  if (!space_.planner.is_stale() && std::exchange(wants_promises_, false)) PromiseForPacked();
} catch (const std::exception& error) {
  pager_.log().Debug(Format("keeping pages failed: {}", error.what()));
}

Obstacle PageKeeper::Unfinished() {
  if (Obstacle surveying = survey_.Unfinished()) return surveying;
  if (Obstacle resizing = UnlessReady(resizing_)) return resizing;
  if (Obstacle releasing = pager_.table().store().Reap()) return releasing;
  for (const auto& [page, pinned] : space_.source.pinned().all()) {
    if (Obstacle placing = UnlessReady(pinned.placing)) return placing;
  }
  const CachedPages* caches = space_.source.packed().caches();
  if (const TransferPtr check = caches != nullptr ? caches->unfinished_check() : nullptr) {
    if (!check->queued()) return {.transfer = check};
    if (FencePtr fence = check->fences().Prune()) return {.fence = fence};
  }
  for (const Job& job : jobs_) {
    if (job.end != nullptr && !job.end->Done()) return {.fence = job.end};
  }
  return {};
}

void PageKeeper::Finish(const Job& job) {
  is_busy_[job.page] = false;
  PackedSource& packed = space_.source.packed();
  if (job.has_failed) return;
  if (job.content != PinnedPages::kRaw) {
    if (packed.ContentOf(job.page) != job.content) return;
    if (!survey_.encoder().IsVerified(job.page, packed.ShapeOf(job.page).tiles)) {
      packed.SetShape(job.page, job.content, {});
      if (std::exchange(has_warned_, true)) return;
      return pager_.log().Warn(Format(
          "'{}' was packed on the device and did not decode to the same bytes, so it stays raw",
          Printable(space_.source.Label(job.page))));
    }
  }
  if (const std::shared_ptr<HostBuffer> copy = job.copy.lock())
    space_.source.pinned().NoteFilled(job.page, *copy);
  if (const PackedBufferPtr buffer = job.buffer.lock()) {
    uint64_t& content = buffer->packed_slots[job.slot].content;
    if (content == Unverified(job.content)) content = job.content;
  }
}

void PageKeeper::UseSurvey() {
  MayPin();
  NoteWork();
  space_.wants_keeping = wants_promises_ = true;
}

// If the survey left the plan as it was, pages can be copied back in the step that packs them.
void PageKeeper::PromiseForPacked() {
  if (space_.steps_under_slots() < kStepsBeforeCopyingBack) return;
  const PackedSource& packed = space_.source.packed();
  for (const Fill& fill : space_.plan().fills) {
    const PageId page = fill.page;
    if (space_.BufferOf(page) != nullptr && !IsKeptPacked(space_.plan(), page) &&
        space_.CacheStateOf(page) <= CachedPages::State::kUnwanted)
      RoomFor(page, packed.ContentOf(page), packed.BytesOf(page));
  }
}

// A graph has built in what there was at its capture.
void PageKeeper::EndStep() {
  bool had_work = std::exchange(has_work_, false);
  const bool was_looking = std::exchange(space_.wants_keeping, false);
  if (space_.planner.is_for_graphs()) return;
  if (survey_.EndStep()) UseSurvey();
  if (!survey_.is_busy()) space_.source.packed().DropExpectations();
  if (survey_.is_busy() && !space_.plan().buffers.empty()) space_.planner.NoteUnsteady();
  if (std::exchange(wants_to_pin_, false) && !space_.pins_pages) had_work |= StartPinning();
  if (was_looking) had_work |= ResizeClaim();
  if (const Bytes bytes = std::exchange(uncopied_, 0);
      !space_.source.origins().windows().all().empty())
    slowdown_.NoteUncopied(bytes, pager_.host());
  if (had_work && !space_.plan().buffers.empty() && survey_.has_packed_pages())
    space_.planner.NoteDecoderRate(survey_.encoder().DecoderRate());
  const bool is_choosing = survey_.is_pending() || space_.planner.is_choosing();
  choosing_steps_ = is_choosing ? choosing_steps_ + 1 : 0;
  keeps_raw_ = space_.plan().ring_slots > 0 && (!is_choosing || choosing_steps_ > kStepsToChoose);
  const std::array basis{space_.plans_made(), space_.source.version(), uint64_t{keeps_raw_}};
  const bool has_changed = std::exchange(basis_, basis) != basis || space_.planner.is_stale();
  space_.wants_keeping = had_work || has_work_ || has_changed || steps_ % kStepsPerRetry == 0;
  if (was_looking && !space_.wants_keeping && !survey_.is_busy()) {
    DropUnusedCopies();
    if (!space_.source.origins().bypasses_cache()) pager_.host().arena().Trim();
  } else if (space_.steps_under_plan() == kStepsBeforePinning && space_.graph_bytes.empty()) {
    DropUnusedCopies();  // The new plan's copies get their room.
  }
  is_settled_ =
      !had_work && !has_changed && (space_.plan().ring_slots == 0 || (keeps_raw_ && !is_choosing));
  slowdown_.EndStep(space_.TotalCounters(), is_settled_ && space_.plan().ring_slots > 0,
                    pager_.host());
}

Obstacle PageKeeper::PrepareGraph(bool may_pack_more, std::vector<PageId>& wanted) {
  // Earlier graphs have their pages' copies built in.
  may_pack_more &= space_.graph_bytes.empty() && pager_.host().lockable() > 0;
  space_.planner.ExpectPinnedPages(may_pack_more);
  is_preparing_ = true;
  for (;;) {
    if (Obstacle planning = space_.UpdatePlan()) return planning;
    if (Obstacle unfinished = Unfinished()) return unfinished;
    FinishJobs();
    if (pager_.table().store().remaps_ring() || pager_.host().lockable() == 0) return {};
    if (may_pack_more) {
      if (survey_.Advance()) MayPin();
      if (survey_.is_counting()) wanted = survey_.UnknownPages();
      if (!wanted.empty()) return {};
      if (survey_.is_busy() || space_.planner.is_stale()) continue;
    }
    if (Obstacle placing = PlaceSlots(pager_.table(), space_)) return placing;
    wanted = PromiseForGraph();
    if (std::exchange(wants_to_pin_, false) && !space_.pins_pages && StartPinning()) continue;
    if (shortfall_ > 0 && ResizeClaim()) {
      wanted.clear();
      continue;
    }
    if (!space_.planner.is_stale() && !Unfinished()) break;
    wanted.clear();
  }
  // Their fills give their buffers a place.
  for (const PageId id : wanted) {
    const Page& page = space_.pages[id];
    if (page.held && space_.BufferOf(id) != nullptr) pager_.table().pool().Evict(*page.frame);
  }
  space_.wants_keeping = keeps_raw_ = true;
  return {};
}

// Returns the pages that have room, and are yet to be copied into it.
std::vector<PageId> PageKeeper::PromiseForGraph() {
  const PackedSource& packed = space_.source.packed();
  const PinnedPages& pinned = space_.source.pinned();
  std::vector<PageId> pages;
  for (const Page& page : space_.pages) {
    const PageId id = page.id;
    const bool is_packed = space_.BufferOf(id) != nullptr;
    if (!space_.Streams(page) || (is_packed ? packed.HasCopy(id) : !IsStaged(id))) continue;
    const uint64_t content = is_packed ? packed.ContentOf(id) : PinnedPages::kRaw;
    RoomFor(id, content, is_packed ? packed.BytesOf(id) : pinned.RawBytes(id));
    if (pinned.Find(id, content) != nullptr) pages.push_back(id);
  }
  return pages;
}

// Returns whether to look for room again. A shortfall counts only if it was found after the last
// claim had ended, which can take many steps.
bool PageKeeper::ResizeClaim() {
  const Bytes shortfall = std::exchange(shortfall_, 0);
  if (resizing_.valid()) {
    if (!UnlessReady(resizing_)) resizing_ = {};
    return true;
  }
  if (!pager_.host_budget().claims().Resize(space_, shortfall)) return false;
  resizing_ = pager_.link().slow_calls().Submit([] {});  // They run in order.
  pager_.host_tier().NoteChange();
  return true;
}

void PageKeeper::DropUnusedCopies() {
  PinnedPages& pinned = space_.source.pinned();
  std::vector<PageId> unused;
  for (const auto& [page, copy] : pinned.all()) {
    const bool is_packed = space_.BufferOf(page) != nullptr;
    const bool streams =
        is_packed ? !IsKeptPacked(space_.plan(), page) : space_.Streams(space_.pages[page]);
    if (!streams || is_packed == (copy.content == PinnedPages::kRaw)) unused.push_back(page);
  }
  for (const PageId page : unused) pinned.Drop(page);
  if (!unused.empty()) pager_.host_tier().NoteChange();
}

void PageKeeper::Visit(const Lease& lease) noexcept try {
  if (lease.changes_memory() || space_.leases.has_writer() ||
      (space_.planner.is_for_graphs() && !is_preparing_))
    return;
  for (const PageRange range : lease.pages) {
    for (Page& page : space_.In(range)) {
      if (is_busy_[page.id] || page.Settle() || !page.is_complete()) continue;
      if (survey_.is_counting()) survey_.Count(page);
      if (!space_.wants_keeping || space_.planner.is_stale()) continue;
      if (const PackedBufferPtr& buffer = space_.BufferOf(page.id)) {
        Pack(page, buffer);
      } else if (keeps_raw_ && space_.Streams(page)) {
        KeepRaw(page);
      }
    }
  }
} catch (const std::exception& error) {
  pager_.log().Debug(Format("keeping a page failed: {}", error.what()));
}

void PageKeeper::NoteWork() {
  has_work_ = true;
  space_.planner.NoteUnsteady();
}

void PageKeeper::Pack(Page& page, const PackedBufferPtr& buffer) {
  const PackedSource& packed = space_.source.packed();
  const PackedPlace& place = space_.plan().packed[page.id];
  PackedSlot& slot = buffer->packed_slots[place.index];
  Job job{page.id, packed.ContentOf(page.id)};
  const bool stays = IsKeptPacked(space_.plan(), page.id);
  const bool needs_copy = !stays || is_preparing_;
  if (packed.HasCopy(page.id) || (!needs_copy && buffer->held && slot.content == job.content))
    return;
  if (!stays && !is_preparing_ && space_.CacheStateOf(page.id) > CachedPages::State::kUnwanted)
    return;
  // Where the disk limits a step, waiting would cost more than it saves.
  const bool may_wait = !stays && !is_preparing_ && !space_.source.origins().bypasses_cache();
  if (may_wait && space_.steps_under_slots() < kStepsBeforePinning) return NoteWork();
  const auto [bytes, tiles] = packed.ShapeOf(page.id);
  if (needs_copy) job.copy = RoomFor(page.id, job.content, bytes);
  if (needs_copy && job.copy.expired()) return FallBackOnCache(page.id);
  if (!buffer->held) return;
  NoteWork();
  if (!buffer->is_committed || slot.Settle()) return;
  if (may_wait && space_.steps_under_slots() < kStepsBeforeCopyingBack) return;

  FenceSet after;
  if (Keeps(Ordering::kPackAfterFill)) after.Add(page.writes);
  if (Keeps(Ordering::kPackAfterSlotWork)) {
    after.Add(buffer->Work());
    after.Add(slot.work);
  }
  if (stays) std::tie(job.buffer, job.slot) = std::pair(buffer, place.index);
  slot.content = Unverified(job.content);
  Job& queued = jobs_.emplace_back(std::move(job));
  is_busy_[page.id] = true;
  const Address address = buffer->address + place.offset;
  const auto [end, error] =
      survey_.encoder().Encode(page.id, {address, bytes, page.address, page.bytes, tiles}, after);
  queued.end = end;
  queued.has_failed = error != nullptr;
  if (Keeps(Ordering::kPackCountsAsRead)) page.reads.Add(end);
  slot.work.Add(end);
  if (!needs_copy || queued.has_failed) return;
  const FencePtr copied = CopyBack(queued, address, bytes, slot.work);
  if (Keeps(Ordering::kCopyBackCountsAsRead)) slot.work.Add(copied);
}

// Unless its room in RAM is on its way.
void PageKeeper::FallBackOnCache(PageId page) {
  const PackedSource& packed = space_.source.packed();
  if (space_.CacheStateOf(page) == CachedPages::State::kUnwanted &&
      space_.source.pinned().Find(page, packed.ContentOf(page)) == nullptr) {
    packed.caches()->Want(page);
    NoteWork();
  }
}

// Whether the CPU would read a part of it first, or the caller edit one afterwards. If RAM cannot
// hold the model, that is the host tier's matter.
bool PageKeeper::IsStaged(PageId page) {
  Recipe recipe;
  space_.source.Describe({page, space_.layout.Segments(page)}, recipe);
  bool is_staged = space_.source.edits().TouchesPage(page) &&
                   !space_.source.pinned().Has(page, PinnedPages::kRaw);
  for (const Read& read : recipe.reads) {
    if (read.direct != nullptr && space_.source.origins().bypasses_cache()) return false;
    has_work_ |= read.window != nullptr && read.window->state == Window::State::kPending;
    is_staged |= read.window == nullptr || read.window->state == Window::State::kRefused;
  }
  return is_staged;
}

void PageKeeper::KeepRaw(Page& page) {
  if (pager_.host().lockable() == 0 || !IsStaged(page.id)) return;
  const Bytes bytes = space_.source.pinned().RawBytes(page.id);
  Job job{.page = page.id,
          .content = PinnedPages::kRaw,
          .copy = RoomFor(page.id, PinnedPages::kRaw, bytes)};
  if (job.copy.expired()) return;
  NoteWork();
  is_busy_[page.id] = true;
  const FencePtr copied =
      CopyBack(jobs_.emplace_back(std::move(job)), page.address, bytes, page.writes);
  if (Keeps(Ordering::kCopyBackCountsAsRead)) page.reads.Add(copied);
}

// The driver's tables of pinned memory come off the budget, which leases and graphs may need all
// of.
bool PageKeeper::StartPinning() {
  if (pager_.host().lockable() == 0) return false;
  space_.pins_pages = true;
  Budget& budget = pager_.budget();
  const Bytes tables =
      Less(budget.BookkeepingOf(pager_.scheduler().spaces()), pager_.table().bookkeeping_bytes());
  if (tables == 0) return true;
  if (budget.WorkingSet() + tables > budget.limit() || budget.IsHeldByGraph())
    return space_.pins_pages = false;
  budget.UpdateBookkeeping();
  budget.FitInBackground();
  return true;
}

// Null unless it is ready to be copied into.
std::shared_ptr<HostBuffer> PageKeeper::RoomFor(PageId page, uint64_t content, Bytes bytes) {
  const PinnedPages::PinnedPage* pinned = space_.source.pinned().Find(page, content);
  const bool is_of_a_graph =
      !space_.graph_bytes.empty() && space_.source.pinned().all().contains(page);
  if (pinned == nullptr && space_.pins_pages && !is_of_a_graph)
    pinned = pager_.host_tier().PromisePinned(space_, page, content, bytes);
  if (pinned == nullptr) {
    wants_to_pin_ = true;
    if (space_.pins_pages && content != PinnedPages::kRaw) uncopied_ += bytes;
    if (space_.pins_pages && pager_.host_tier().MayPin(shortfall_ + bytes)) shortfall_ += bytes;
    return nullptr;
  }
  NoteWork();
  if (UnlessReady(pinned->placing)) return nullptr;
  try {
    pinned->placing.get();
    return pinned->buffer;
  } catch (const Error& error) {
    space_.source.pinned().Drop(page);
    pager_.host_tier().NoteRefusal(error);
    return nullptr;
  }
}

FencePtr PageKeeper::CopyBack(Job& job, Address from, Bytes bytes, const FenceSet& after) {
  job.has_failed = true;
  const std::shared_ptr<HostBuffer> copy = job.copy.lock();
  std::vector<Copy> copies;
  copy->AddCopies(0, bytes, from, copies);
  const auto [end, error] =
      pager_.link().Download(Keeps(Ordering::kCopyBackAfterWork) ? after : FenceSet(), copies,
                             space_.source.Label(job.page));
  copy->Guard(end);
  if (error == nullptr) job.end = end;
  job.has_failed = error != nullptr;
  return end;
}

}  // namespace libpager
