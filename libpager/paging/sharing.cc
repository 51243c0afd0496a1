#include "libpager/paging/sharing.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "libpager/base/format.h"
#include "libpager/base/ordering.h"
#include "libpager/paging/victim.h"

namespace libpager {
namespace {

using enum share::Note::Verb;

constexpr uint64_t kStrayFrame = ~uint64_t{0};

}  // namespace

uint64_t Sharing::Open(AddressSpace& space, Image image) {
  ++opened_;
  models_.emplace(opened_,
                  Model{space, opened_, std::move(image), std::vector<Entry>(space.pages.size())});
  return opened_;
}

void Sharing::Close(const AddressSpace& space) {
  for (auto& [number, model] : models_) {
    if (&model.space != &space) continue;
    for (Entry& entry : model.entries) {
      if (entry.frame == kStrayFrame) Drop(model, entry);
    }
    if (model.is_announced) unsaid_.push_back({.verb = kClose, .model = number});
    models_.erase(uint64_t{number});
    return;
  }
}

bool Sharing::has_company() const {
  return !has_failed_ &&
         std::ranges::any_of(models_, [](const auto& entry) { return entry.second.has_company; });
}

void Sharing::StartOver() {
  unsaid_.clear();
  grant_.stray_bytes = 0;
  for (auto& [number, model] : models_) {
    model.is_announced = model.has_company = model.owes_settling = false;
    for (Entry& entry : model.entries) {
      entry = entry.frame ? Entry{.frame = kStrayFrame, .is_recalled = true} : Entry{};
      if (entry.frame) grant_.stray_bytes += model.space.layout.unit_bytes();
    }
  }
}

bool Sharing::CouldShare(const Model& model, const Page& page) {
  const AddressSpace& space = model.space;
  return model.image.from_files[page.id] && !page.is_private &&
         !space.source.overlays().TouchesPage(page.id) &&
         !space.source.edits().TouchesPage(page.id);
}

// Outside the plan, a page stays only if all of them do.
bool Sharing::IsOwnResident(const Page& page) {
  if (!page.held || page.is_shared()) return false;
  const SlotId slot = page.frame->slot;
  return slot == kNoSlot ? page.space->has_room_for_all() : slot >= page.space->plan().ring_slots;
}

// A graph uses pages that its lease does not pin. A fill that failed shows once it has settled.
bool Sharing::IsAtRest(Page& page) {
  return page.pins == 0 && !page.space->leases.has_graph() &&
         !(Keeps(Ordering::kShareAfterWork) && page.Unfinished());
}

// Not at the cost of a model that runs, and not with pages that a graph may copy into.
bool Sharing::MayGrow(const AddressSpace& space) const {
  return !space.unloaded && space.graph_bytes.empty() &&
         (space.active ||
          scheduler_.LoadedBytes() <=
              table_.frame_budget() + space.layout.bytes() - space.device_bytes() ||
          std::ranges::none_of(scheduler_.spaces(), &AddressSpace::active));
}

void Sharing::Drop(const Model& model, Entry& entry) {
  if (entry.frame == kStrayFrame) {
    grant_.stray_bytes -= model.space.layout.unit_bytes();
  } else if (entry.frame) {
    unsaid_.push_back({.verb = kDrop, .model = model.number, .frame = *entry.frame});
  }
  entry.frame.reset();
  entry.is_recalled = false;
}

void Sharing::GiveUp(const std::exception& error) {
  if (!std::exchange(has_failed_, true) && !link_.device().lost())
    link_.log().Warn(Format("sharing no more frames with other programs: {}", error.what()));
}

void Sharing::Import(Page& page, const Descriptor& exported, std::function<void()> next) {
  table_.MapShared(page);
  lock_.Defer([this, &page, &exported, transfer = Occupy(page), next = std::move(next)] {
    try {
      table_.store().Commit(page, &exported);
      const Lock lock(lock_);
      next();
    } catch (const std::exception& error) {
      const Lock lock(lock_);
      table_.pool().Retire(*page.frame);
      transfer->FinishPart();
      GiveUp(error);
    }
  });
}

TransferPtr Sharing::Occupy(Page& page) {
  return page.filling = std::make_shared<Transfer>(link_, Urgency::kDemand, FenceSet(),
                                                   page.space->source.Label(page.id));
}

void Sharing::Hear(std::span<const share::Offer> notes, Room room) {
  for (const share::Offer& offer : notes) {
    const share::Note& note = offer.note;
    const auto found = models_.find(note.model);
    if (found == models_.end() || note.page >= found->second.entries.size()) continue;
    Model& model = found->second;
    Entry& entry = model.entries[note.page];
    if (note.verb == kOffer) Take(model, offer, room);
    if (note.verb == kRecall && entry.frame == note.frame) entry.is_recalled = true;
    if (note.verb == kCompany || note.verb == kAlone)
      model.has_company = model.owes_settling = note.verb == kCompany;
  }
}

void Sharing::Take(Model& model, const share::Offer& offer, Room& room) {
  Page& page = model.space.pages[offer.note.page];
  Entry& entry = model.entries[offer.note.page];
  const Bytes bytes = model.space.layout.unit_bytes();
  entry.is_wished = false;
  try {
    const bool is_at_rest = IsAtRest(page);
    const bool replaces = page.held && (page.is_shared() || IsOwnResident(page));
    const bool fits = replaces || (bytes <= room.to_take && MayGrow(model.space));
    if (!has_failed_ && fits && CouldShare(model, page) && is_at_rest) {
      Import(page, offer.frame, [this, &page] { comparer_.Start(page); });
      Drop(model, entry);
      entry.frame = offer.note.frame;
      room.to_take -= replaces ? 0 : bytes;
      model.has_taken = true;
      return;
    }
  } catch (const std::exception& error) {
    GiveUp(error);
  }
  unsaid_.push_back({.verb = kDrop, .model = model.number, .frame = offer.note.frame});
}

void Sharing::Replan() {
  for (auto& [number, model] : models_) {
    const auto is_unplanned = [](const Frame* frame) {
      return frame->shared && frame->slot == kNoSlot;
    };
    if (std::exchange(model.has_taken, false) &&
        std::ranges::any_of(model.space.frames(), is_unplanned))
      model.space.planner.Invalidate();
  }
}

Bytes Sharing::GiveOne(share::Speech& speech, const Room& room) try {
  for (auto& [number, model] : models_) {
    AddressSpace& space = model.space;
    if (has_failed_ || !model.has_company || space.layout.unit_bytes() > room.to_give) continue;
    for (; model.next_gift < space.pages.size(); ++model.next_gift) {
      if (Give(model, space.pages[model.next_gift], speech)) return space.layout.unit_bytes();
    }
    model.next_gift = 0;
  }
  return 0;
} catch (const std::exception& error) {
  GiveUp(error);
  return 0;
}

// Zeroes what lies between the page's tensors, which may be left over from another model.
Lane::Queued Sharing::Scrub(const Page& page) {
  const AddressSpace& space = *page.space;
  std::vector<Copy> copies;
  Address end = page.address;
  for (const Segment& segment : space.layout.Segments(page.id)) {
    const Address start = space.BaseOf(page) + segment.vbar_offset;
    zeros_.AddCopies(end, start - end, copies);
    end = start + segment.bytes;
  }
  zeros_.AddCopies(end, page.address + page.bytes - end, copies);
  if (copies.empty()) return {};
  return link_.Upload(Urgency::kDemand, {}, copies, space.source.Label(page.id));
}

// It drops the lock meanwhile.
Descriptor Sharing::Export(Page& page) {
  const Memory memory = *page.frame->memory;
  const absl::Cleanup finish = [transfer = Occupy(page)] { transfer->FinishPart(); };
  const Unlock unlock(lock_);
  return link_.device().Export(memory, page.address, page.bytes);
}

bool Sharing::Give(Model& model, Page& page, share::Speech& speech) {
  const PageId id = page.id;
  Entry& entry = model.entries[id];
  if (entry.frame || !IsOwnResident(page) || !CouldShare(model, page) || !IsAtRest(page) ||
      !page.held)
    return false;
  // Pages that had the frame before could still write to it, unless they can be unmapped now.
  if (std::ranges::any_of(page.frame->mapped,
                          [](Page* alias) { return static_cast<bool>(alias->Unfinished()); }))
    return false;
  if (!page.scrubbed) {
    const Lane::Queued zeroing = Scrub(page);
    page.writes.Add(zeroing.fence);
    if (zeroing.error) std::rethrow_exception(zeroing.error);
    page.scrubbed = true;
    if (page.Unfinished()) return false;
  }
  const Bytes bytes = page.frame->bytes;
  const auto exported = std::make_shared<Descriptor>(Export(page));
  if (!IsAtRest(page) || !IsOwnResident(page)) return false;
  Import(page, *exported, [&page, exported] { page.filling->FinishPart(); });
  entry.frame = 2 * ++gifts_;
  entry.is_wished = false;
  speech.Say(
      {.verb = kGive, .model = model.number, .page = id, .frame = *entry.frame, .bytes = bytes},
      exported->get(), exported);
  return true;
}

void Sharing::Announce(Model& model, share::Speech& speech) {
  for (const std::shared_ptr<const File>& file : model.image.files)
    speech.Say({.verb = kFile}, file->descriptor().get(), file);
  speech.Say({.verb = kOpen,
              .model = model.number,
              .page = model.entries.size(),
              .bytes = model.space.layout.unit_bytes(),
              .layout = model.image.digest});
}

bool Sharing::Review(share::Speech& speech, const Room& room) {
  if (speech.is_grant_final && room.is_grant_short && table_.pool().live_shared_bytes() > 0)
    ShedIdle();
  bool has_lost = false;
  for (auto& [number, model] : models_) has_lost |= ReviewHeld(model, speech);
  for (const share::Note& note : std::exchange(unsaid_, {})) speech.Say(note);
  for (auto& [number, model] : models_) {
    if (!std::exchange(model.is_announced, true)) Announce(model, speech);
    try {
      if (model.has_company) ReviewUnshared(model, speech, room);
    } catch (const std::exception& error) {
      GiveUp(error);
    }
  }
  return has_lost;
}

bool Sharing::ReviewHeld(Model& model, share::Speech& speech) {
  bool has_lost = false;
  for (Page& page : model.space.pages) {
    Entry& entry = model.entries[page.id];
    if (!entry.frame) continue;
    if (!page.is_shared()) {
      Drop(model, entry);
      has_lost = true;
    } else if (entry.is_recalled || !page.held) {
      if (!page.frame->pinned()) table_.pool().Retire(*page.frame);
      has_lost |= !page.held;
      speech.is_waiting = true;
    } else if (page.Settle()) {
      speech.is_waiting = true;  // Its comparison may yet retire it.
    }
  }
  return has_lost;
}

// Its first wishes are for every page, since the plan follows what it gets.
void Sharing::ReviewUnshared(Model& model, share::Speech& speech, const Room& room) {
  AddressSpace& space = model.space;
  const Bytes bytes = space.layout.unit_bytes();
  const bool may_grow = MayGrow(space);
  Bytes in_ring = 0;
  for (SlotId slot = 0; slot < space.plan().ring_slots; ++slot)
    in_ring += space.InSlot(slot) != nullptr ? bytes : 0;
  const bool has_room = room.to_take + in_ring >= bytes + space.plan().ring_bytes;
  bool could_give = false;
  for (Page& page : space.pages) {
    Entry& entry = model.entries[page.id];
    if (has_failed_ || entry.frame || !CouldShare(model, page)) continue;
    could_give |= IsOwnResident(page);
    const bool wants = IsOwnResident(page) || (may_grow && (has_room || !entry.was_wished));
    if (entry.is_wished || !wants || !IsAtRest(page)) continue;
    entry.is_wished = entry.was_wished = true;
    speech.Say({.verb = kWish, .model = model.number, .page = page.id});
  }
  const bool will_give = could_give && bytes <= room.to_give;
  speech.is_waiting |= will_give;
  if (will_give || (could_give && !speech.is_grant_final) ||
      !std::exchange(model.owes_settling, false))
    return;
  speech.Say({.verb = kSettled, .model = model.number});
}

// A model that runs cannot use an idle one's shared frames, but the daemon may grant their room
// again.
void Sharing::ShedIdle() {
  Bytes needed = 0;
  for (const AddressSpace* space : scheduler_.spaces()) needed += space->share;
  for (const Frame& frame : table_.pool().frames()) {
    if (frame.shared && frame.owner != nullptr && frame.owner->active)
      needed = Less(needed, frame.bytes);
  }
  needed = Less(needed, table_.own_frame_budget());
  std::list<Frame>& frames = table_.pool().frames();
  for (const auto [frame, standing] : RankVictims(frames, {}, needed > 0 ? frames.size() : 0)) {
    if (needed < frame->bytes || !frame->shared || frame->owner->active) continue;
    needed -= frame->bytes;
    table_.pool().Retire(*frame);
  }
}

}  // namespace libpager
