#include "libpager/paging/page_table.h"

#include "libpager/base/ordering.h"

namespace libpager {
namespace {

// Mapping takes the caller's thread about 0.1 ms a page. In a first step, doing all of it at once
// would hold back the first kernels.
constexpr int kMappingsPerPrefetch = 8;

void ForEachPage(AddressSpace& space, const Lease& lease, const auto& visit) {
  for (const PageRange range : lease.pages) std::ranges::for_each(space.In(range), visit);
  if (lease.footprint == nullptr) return;
  for (const GraphFootprint::Buffer& buffer : lease.footprint->buffers) visit(*buffer.page);
}

bool ComesFromCache(const Page& page) {
  const CachedPages::State state = page.space->CacheStateOf(page.id);
  return state == CachedPages::State::kWanted || state == CachedPages::State::kChecked;
}

}  // namespace

bool PageTable::WillHaveRoom(Bytes bytes) const {
  return pool_.bytes() - pool_.retiring_bytes() + bytes <= frame_budget() && WillHaveOwnRoom(bytes);
}

bool PageTable::WillHaveOwnRoom(Bytes bytes) const {
  return pool_.bytes() - pool_.retiring_bytes() - pool_.live_shared_bytes() + bytes <=
         own_frame_budget();
}

void PageTable::Pin(AddressSpace& space, const Lease& lease) {
  ForEachPage(space, lease, [this](Page& page) {
    if (page.pins++ == 0) pinned_bytes_ += page.bytes;
  });
}

void PageTable::Unpin(AddressSpace& space, const Lease& lease) {
  ForEachPage(space, lease, [this](Page& page) {
    if (--page.pins == 0) pinned_bytes_ -= page.bytes;
  });
}

std::optional<Obstacle> PageTable::Demand(Page& page, Filler& filler, bool tightly) {
  // A shared frame may yet turn out to be wrong.
  if (Obstacle filling = page.Settle();
      filling && (!page.held || page.is_shared() || !filler.HasAllItWants(page))) {
    return filling;
  }
  if (page.held) {
    if (!filler.HasAllItWants(page)) filler.Copy(page);
    return Obstacle{};
  }
  if (Obstacle releasing = tightly ? pool_.Reap() : Obstacle{}) return releasing;
  if (!tightly && !page.is_buffer() && filler.WantsAllOf(page)) PlaceBufferOf(page);
  Choice choice = tightly ? Choice{} : Choose(page, Urgency::kDemand);
  if (choice.empty()) choice = Squeeze(page);
  if (choice.empty()) return {};
  return choice.obstacle ? choice.obstacle : Fill(page, *choice.frame, filler);
}

void PageTable::Prefetch(AddressSpace& space) noexcept {
  try {
    if (space.active && space.DueFill() != nullptr) StartDueFills(space);
  } catch (const std::exception& error) {
    link_.log().Debug(Format("a prefetch failed: {}", error.what()));
  }
  host_tier_.ReadAhead(space);
}

void PageTable::StartDueFills(AddressSpace& space) {
  Filler filler(space, store(), lock_, Urgency::kPrefetch);
  std::pair<int32_t, int32_t> turn;
  int mappings = 0;
  for (const auto* fill = space.DueFill(); fill != nullptr && mappings < kMappingsPerPrefetch;
       space.FinishFill(), fill = space.DueFill()) {
    Page& page = space.pages[fill->page];
    // Pages that are freed together and needed together lose nothing by crossing together.
    if (const std::pair its{fill->after, fill->first_use}; std::exchange(turn, its) != its)
      filler.Flush();
    if (page.Settle()) return;
    PlaceBufferOf(page);
    Frame* frame = Choose(page, Urgency::kPrefetch).frame;
    if (frame == nullptr) return;
    if (page.frame != frame) ++mappings;
    // A read is soon over. A page that must first be unmapped may take long, and is passed over,
    // unless every page must.
    const Obstacle obstacle = Fill(page, *frame, filler);
    if (obstacle.transfer != nullptr || (obstacle && store().remaps_ring())) return;
  }
}

TransferPtr PageTable::LoadNext(AddressSpace& space) {
  Filler filler(space, store(), lock_, Urgency::kPrefetch);
  std::optional<size_t>& next = space.next_to_load;
  while (space.active && next && *next < space.plan().fills.size()) {
    Page& page = space.pages[space.plan().fills[(*next)++].page];
    if (page.held || !space.Stays(page) || page.Settle()) continue;
    Frame* frame = Choose(page, Urgency::kPrefetch).frame;
    if (frame == nullptr) break;
    if (!Fill(page, *frame, filler)) return page.filling;
  }
  return nullptr;
}

PageTable::Choice PageTable::Choose(Page& page, Urgency urgency) {
  AddressSpace& space = *page.space;
  Frame* home = space.InSlot(page.slot);
  if (home != nullptr && !home->pinned()) return {home};
  if (home != nullptr && urgency == Urgency::kPrefetch) return {};
  const bool fills_slot = home == nullptr && page.slot != kNoSlot;
  Choice choice =
      Acquire(page, fills_slot ? space.plan().slot_bytes[page.slot] : page.bytes, urgency);
  // A frame of our own plan is only borrowed.
  if (choice.frame != nullptr && fills_slot && choice.frame->slot == kNoSlot) {
    space.Adopt(*choice.frame, page.slot);
  }
  return choice;
}

// A buffer's frame goes with it, or the mappings of every earlier plan's would pile up.
bool PageTable::TakeOver(Frame& frame, AddressSpace& space, Bytes bytes) {
  if (frame.bytes != bytes || frame.shared || (frame.holder && frame.holder->is_buffer())) {
    pool_.Retire(frame);
    return false;
  }
  if (frame.owner != &space) pool_.Evict(frame);
  space.Adopt(frame, kNoSlot);
  return true;
}

// The frame is the page's vbar's.
PageTable::Choice PageTable::Acquire(Page& page, Bytes bytes, Urgency urgency) {
  AddressSpace& space = *page.space;
  const bool demand = urgency == Urgency::kDemand;
  for (;;) {
    const bool room = WillHaveRoom(bytes);
    if (room && HasRoomInShare(space, bytes)) break;
    const Victim victim = ChooseVictim(pool_.frames(), {&page, bytes, !WillHaveOwnRoom(bytes)});
    const bool costly = victim.frame == nullptr || victim.standing > Standing::kOwnCache;
    if (costly && !demand) return {};
    if (costly && room) break;
    if (victim.frame == nullptr) return {};
    if (TakeOver(*victim.frame, space, page.is_buffer() ? 0 : bytes)) return {victim.frame};
  }
  // No pin ever demands the buffer of a plan, so it would never get a place if it did not make one.
  const Standing dearest =
      demand || page.is_buffer() ? Standing::kOthersShare : Standing::kOwnCache;
  return NewFrame(page, {&bytes, 1}, dearest);
}

PageTable::Choice PageTable::NewFrame(const Page& page, std::span<const Bytes> sizes,
                                      Standing dearest) {
  const std::optional<Obstacle> obstacle = MakeRoom(&page, sizes, loan_bytes_, dearest);
  if (!obstacle || *obstacle) return {.obstacle = obstacle.value_or(Obstacle{})};
  Frame& frame = pool_.Create(*page.space, sizes.front());
  NotePeak();
  return {&frame};
}

// A slot of the ring is as large as its largest page, which is more than a pin sets aside.
PageTable::Choice PageTable::Squeeze(Page& page) {
  for (Frame& frame : pool_.frames()) {
    // A graph copies larger pages into its frames behind our back.
    if (!frame.pinned() || frame.lent || frame.owner->leases.has_graph()) continue;
    if (Obstacle unfinished = pool_.Shrink(frame)) return {.obstacle = std::move(unfinished)};
  }
  return Acquire(page, page.bytes, Urgency::kDemand);
}

// Says what to wait for, or with an empty obstacle that a frame can be created beside loans of
// `lent`. Nothing if there is no way.
std::optional<Obstacle> PageTable::MakeRoom(const Page* page, std::span<const Bytes> sizes,
                                            Bytes lent, Standing dearest) {
  const Need need{page, sizes.front()};
  for (;;) {
    Obstacle releasing = pool_.Reap();
    if (FitsBudget(pool_.bytes() + lent + need.bytes)) {
      if (std::optional<Obstacle> obstacle = store().Prepare(sizes)) return obstacle;
    }
    if (releasing) return releasing;
    if (Evacuate(need, Standing::kOwnCache)) continue;
    if (dearest <= Standing::kOwnCache || !Evacuate(need, dearest)) return {};
  }
}

// Where free memory is in pieces, joins some of them. Returns whether it retired any frame for
// that.
bool PageTable::Evacuate(Need need, Standing dearest) {
  const std::vector<Frame*> frames = store().InTheWayOf(need.bytes, [&](const Frame& frame) {
    return !frame.pinned() && (frame.retiring() || StandingOf(frame, need) <= dearest);
  });
  for (Frame* frame : frames) pool_.Retire(*frame);
  return !frames.empty();
}

// A page whose buffer is not there is filled raw, which always works. So no fill waits for one.
Obstacle PageTable::PlaceBufferOf(const Page& page) {
  PackedBufferPage* buffer = page.space->BufferOf(page.id).get();
  if (buffer == nullptr || buffer->held || buffer->Unfinished()) return {};
  Choice choice = Choose(*buffer, Urgency::kPrefetch);
  if (choice.frame != nullptr) Occupy(*buffer, *choice.frame);
  return std::move(choice.obstacle);
}

// Their room comes from pages that have just been packed. A host that ran ahead of that would leave
// the next pages unpacked, to cross the link once more.
Obstacle PageTable::PlaceBuffers(AddressSpace& space, const Lease& lease) {
  Filler filler(space, store(), lock_, Urgency::kDemand);
  for (const PageRange range : lease.pages) {
    for (const Page& page : space.In(range)) {
      if (Obstacle making_room = PlaceBufferOf(page); making_room && !making_room.awaits_idle)
        return making_room;
      Page* buffer = space.BufferOf(page.id).get();
      if (buffer != nullptr && !buffer->Settle() && buffer->held) filler.Commit(*buffer, page.id);
    }
  }
  return {};
}

// Makes the page the frame's holder, behind all the work on the frame. A buffer is then held.
Obstacle PageTable::Occupy(Page& page, Frame& frame) {
  Page* previous = frame.holder;
  if (Obstacle filling = previous != nullptr ? previous->Settle() : Obstacle{}) return filling;
  if (page.is_buffer()) {
    std::optional<AddressRange>& range = static_cast<PackedBufferPage&>(page).range;
    if (!range) page.address = range.emplace(store(), page.bytes).base();
  }
  if (Obstacle unfinished = pool_.Map(page, frame)) return unfinished;
  if (!page.is_committed) registrar_.NoteMapping();
  if (previous != nullptr && previous != &page) {
    if (Keeps(Ordering::kFillAfterEvictedReads)) page.reads.Add(previous->reads);
    if (Keeps(Ordering::kFillAfterEvictedWrites)) page.reads.Add(previous->writes);
    for (const PackedSlot& slot : previous->packed_slots) page.reads.Add(slot.work);
  }
  pool_.Evict(frame);
  frame.holder = &page;
  for (PackedSlot& slot : page.packed_slots) slot.content = 0;
  page.missing.clear();
  page.unedited.clear();
  page.held = page.is_buffer();
  return {};
}

Obstacle PageTable::Fill(Page& page, Frame& frame, Filler& filler) {
  if (page.is_buffer()) return Occupy(page, frame);
  AddressSpace& space = *page.space;
  const bool is_whole = filler.WantsAllOf(page);
  Page* buffer = is_whole ? space.BufferOf(page.id).get() : nullptr;
  if (buffer != nullptr && (!buffer->held || buffer->frame == &frame)) buffer = nullptr;
  const PackedPlace* place = buffer != nullptr ? &space.plan().packed[page.id] : nullptr;
  if (Obstacle filling = place ? buffer->packed_slots[place->index].Settle() : Obstacle{})
    return filling;
  if (Obstacle obstacle = Occupy(page, frame)) return obstacle;
  const PackedSource& packed = space.source.packed();
  const bool is_in_ram_or_there = place != nullptr && (buffer->packed_slots[place->index].content ==
                                                           packed.ContentOf(page.id) ||
                                                       packed.HasCopy(page.id));
  if (!is_in_ram_or_there && is_whole) host_tier_.Provide(page, filler.urgency());
  if (is_in_ram_or_there || (place != nullptr && ComesFromCache(page))) {
    filler.Decode(page, *buffer, *place);
  } else {
    filler.Copy(page);
    if (place != nullptr) filler.Commit(*buffer, *place);
  }
  space.wants_keeping |=
      place != nullptr && !is_in_ram_or_there && !space.StreamsFromCache(page.id);
  space.wants_keeping |= !is_in_ram_or_there && space.source.origins().IsUncached(page.id) &&
                         !space.source.pinned().Has(page.id, PinnedPages::kRaw);
  page.held = true;
  page.scrubbed = false;
  if (filler.urgency() == Urgency::kDemand) ++space.counters.demand_fills;
  return {};
}

std::optional<Obstacle> PageTable::MakeLoan(Bytes bytes, Frame*& frame) {
  Trim();
  store().Widen(bytes);
  std::optional<Obstacle> obstacle =
      MakeRoom(nullptr, {&bytes, 1}, pool_.lent_bytes(), Standing::kOthersShare);
  if (!obstacle || *obstacle) return obstacle;
  frame = &pool_.CreateLoan(bytes);
  NotePeak();
  return Obstacle{};
}

void PageTable::EndLoan(Frame& frame, const FenceSet& work) {
  pool_.RetireLoan(frame, work);
  loan_bytes_ -= frame.bytes;
  if (store().is_above_need()) store().TrimUnused();
}

void PageTable::MapShared(Page& page) {
  registrar_.NoteMapping();
  pool_.MapShared(page);
  NotePeak();
}

void PageTable::Trim() {
  store().Trim();
  while (!WillHaveRoom(0)) {
    Frame* victim = ChooseVictim(pool_.frames(), {.unshared = !WillHaveOwnRoom(0)}).frame;
    if (victim == nullptr) return;
    pool_.Retire(*victim);
  }
}

}  // namespace libpager
