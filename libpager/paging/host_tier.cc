#include "libpager/paging/host_tier.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/plan/packed_plan.h"

namespace libpager {
namespace {

constexpr int kStartsPerCall = 32;            // They are made under the lock.
constexpr uint64_t kStepsAfterRefusal = 128;  // Until it asks the driver for more again.

bool HasPackedCopy(const AddressSpace& space, PageId page) {
  return space.BufferOf(page) != nullptr &&
         space.source.pinned().Find(page, space.source.packed().ContentOf(page)) != nullptr;
}

// By first use, and each once.
std::vector<PageId> StreamedFromFiles(const AddressSpace& space) {
  std::vector<PageId> pages;
  if (!space.active || !space.source.origins().bypasses_cache()) return pages;
  std::vector<bool> seen(space.pages.size());
  for (const Fill& fill : space.plan().fills) {
    if (!fill.streams() || seen[fill.page] ||
        (space.BufferOf(fill.page) != nullptr && IsKeptPacked(space.plan(), fill.page)) ||
        space.source.copies().FileBytes(fill.page) == 0)
      continue;
    seen[fill.page] = true;
    pages.push_back(fill.page);
  }
  return pages;
}

void ChooseKept(AddressSpace& space, std::span<const PageId> streamed,
                std::span<HostCandidate> candidates, Bytes room) {
  SpreadKeptPages(candidates, room);
  for (Page& page : space.pages) page.kept_in_ram = false;
  std::vector<bool> from_disk(space.pages.size());
  for (size_t i = 0; i < streamed.size(); ++i) {
    const bool is_kept = candidates[i].kept || HasPackedCopy(space, streamed[i]);
    space.pages[streamed[i]].kept_in_ram = is_kept;
    from_disk[streamed[i]] = !is_kept;
  }
  space.disk.fills.clear();
  for (size_t fill = 0; fill < space.plan().fills.size(); ++fill) {
    if (from_disk[space.plan().fills[fill].page]) space.disk.fills.push_back(fill);
  }
}

// Drops what was read ahead for any page but those of `wanted`.
void KeepAheadOnly(AddressSpace& space, std::vector<PageId> wanted) {
  for (const PageId id : space.disk.ahead) {
    if (!space.source.copies().IsKept(id) && std::ranges::find(wanted, id) == wanted.end()) {
      space.source.copies().Drop(id);
    }
  }
  space.disk.ahead = std::move(wanted);
}

AddressSpace::DiskPlan::Basis BasisOf(const AddressSpace& space) {
  const CachedPages* caches = space.source.packed().caches();
  return {space.plans_made(), space.source.version(),
          caches != nullptr ? caches->checked_count() : 0, space.active};
}

}  // namespace

// A vbar that cannot bypass the cache yet keeps its claims. The arena rounds up by less than a
// granule.
Bytes HostTier::Room() const {
  FileRanges mapped;
  for (const AddressSpace* space : scheduler_.spaces()) {
    const SourceStack& source = space->source;
    if (!source.origins().bypasses_cache()) mapped.Add(source.origins().claim()->ranges());
  }
  return Less(RoundDown(pool_.ledger()->limit(), pool_.arena().granule()),
              mapped.bytes() + PinnedBytes() + pool_.tallies().in_place);
}

void HostTier::DivideIfStale() {
  const auto has_changed = [](const AddressSpace* space) {
    return space->disk.basis != BasisOf(*space);
  };
  if (is_stale_ || std::ranges::any_of(scheduler_.spaces(), has_changed)) Divide();
}

// In the form in which RAM would keep it.
HostCandidate HostTier::CandidateOf(const AddressSpace& space, PageId page) const {
  const Bytes packed = RoundUp(space.source.packed().BytesOf(page), kDirectBlock);
  if (HasPackedCopy(space, page)) return {packed, true};
  const bool will_be_pinned = space.BufferOf(page) != nullptr && !space.StreamsFromCache(page) &&
                              space.pins_pages && MayPin(packed);
  return {will_be_pinned ? packed : space.source.copies().FileBytes(page),
          space.source.copies().IsKept(page)};
}

// The packed copies that have been pinned are a part of what is divided, or each one would shrink
// the room for reading ahead, and those at the start of the step would leave none for its end.
void HostTier::Divide() {
  struct Streamed {
    std::vector<PageId> pages;
    std::vector<HostCandidate> candidates;
    Bytes bytes = 0;
  };
  std::vector<Streamed> streamed;
  Bytes largest = 0;
  Bytes pinned = 0;
  streamed_bytes_ = 0;
  for (AddressSpace* space : scheduler_.spaces()) {
    for (PageId page = 0; space->source.packed().caches() && page < space->pages.size(); ++page)
      space->source.copies().SetPacked(page, space->StreamsFromCache(page));
    auto& [pages, candidates, bytes] = streamed.emplace_back(Streamed{StreamedFromFiles(*space)});
    for (const PageId page : pages) {
      const Bytes its = candidates.emplace_back(CandidateOf(*space, page)).bytes;
      bytes += its;
      (HasPackedCopy(*space, page) ? pinned : streamed_bytes_) += its;
      largest = std::max(largest, space->source.copies().FileBytes(page));
    }
  }
  const Bytes overlays = pool_.tallies().overlays + expected_overlay_bytes_;
  if (streamed_bytes_ > 0) DropIdlePinned(Less(streamed_bytes_ + overlays, Room()));
  const Bytes room = Less(Room(), overlays);
  ahead_room_ = std::min(room, ReadAheadBytes(room + pinned, streamed_bytes_ + pinned, largest));
  copy_room_ = room - ahead_room_;
  for (size_t i = 0; i < streamed.size(); ++i) {
    AddressSpace& space = *scheduler_.spaces()[i];
    auto& [pages, candidates, bytes] = streamed[i];
    ChooseKept(space, pages, candidates,
               Portion(copy_room_ + pinned, bytes, streamed_bytes_ + pinned));
    if (space.disk.fills.empty() || expected_overlay_bytes_ > 0) KeepAheadOnly(space, {});
    space.disk.basis = BasisOf(space);
  }
  MakeRoom(0, Need::kKept);
  is_stale_ = false;
  may_trim_ = true;
}

void HostTier::DropIdlePinned(Bytes bytes) {
  for (AddressSpace* space : scheduler_.spaces()) {
    if (space->active || !space->graph_bytes.empty()) continue;
    PinnedPages& pinned = space->source.pinned();
    const Bytes kept = Less(pinned.bytes(), bytes);
    bytes -= pinned.bytes() - kept;
    while (pinned.bytes() > kept) pinned.Drop(pinned.all().rbegin()->first);
  }
}

HostTier::Need HostTier::NeedOf(const Page& page) {
  const AddressSpace& space = *page.space;
  if (page.kept_in_ram) return Need::kKept;
  if (!space.active) return Need::kIdle;
  if (space.Stays(page)) return Need::kResident;
  const bool is_cached = page.held && page.slot == kNoSlot;
  return is_cached ? Need::kOnDevice : Need::kSpare;
}

bool HostTier::MakeRoom(Bytes bytes, Need need) {
  Bytes used = 0;
  for (const AddressSpace* space : scheduler_.spaces()) used += space->source.copies().kept_bytes();
  if (used + bytes <= copy_room_) return true;
  if (need == Need::kResident) return false;

  // Of idle vbars the one that ran longest ago, and of the demand cache what will stay longest.
  std::vector<std::tuple<Need, double, AddressSpace*, PageId>> victims;
  Bytes droppable = 0;
  for (AddressSpace* space : scheduler_.spaces()) {
    if (space->source.copies().kept_bytes() == 0) continue;
    for (const Page& page : space->pages) {
      const PageId id = page.id;
      // It may have been read again while its packed copy was on its way.
      const bool is_superseded =
          space->BufferOf(id) != nullptr && space->source.packed().HasCopy(id);
      const Need needed = is_superseded ? Need::kResident : NeedOf(page);
      if (needed >= need || !space->source.copies().IsKept(id)) continue;
      const double order = needed == Need::kOnDevice
                               ? -space->cache.Worth(page)
                               : static_cast<double>(space->last_round.value_or(0));
      victims.emplace_back(needed, order, space, id);
      droppable += space->source.copies().FileBytes(id);
    }
  }
  if (bytes > 0 && used - droppable + bytes > copy_room_) return false;
  std::ranges::sort(victims);
  for (const auto& [needed, order, space, id] : victims) {
    if (used + bytes <= copy_room_) break;
    used -= space->source.copies().FileBytes(id);
    space->source.copies().Drop(id);
  }
  return true;
}

bool HostTier::Keep(Page& page, Urgency urgency) {
  SourceStack& source = page.space->source;
  const PageId id = page.id;
  Bytes locked = source.copies().FileBytes(id) + ahead_room_;
  for (const AddressSpace* space : scheduler_.spaces())
    locked += space->source.copies().locked_bytes();
  if (locked <= pool_.lockable() &&
      source.copies().Start(id, HostCopies::Keep::kLocked, urgency, source.Label(id)))
    return true;
  if (source.copies().Start(id, HostCopies::Keep::kCached, urgency, source.Label(id))) return true;
  // Pinned memory that is no longer needed may have the room.
  if (locked > pool_.lockable() && std::exchange(may_trim_, false)) pool_.arena().Trim();
  return false;
}

bool HostTier::StartPassing(Page& page, Urgency urgency) {
  SourceStack& source = page.space->source;
  const PageId id = page.id;
  return pool_.tallies().passing + source.copies().FileBytes(id) <= ahead_room_ &&
         source.copies().Start(id, HostCopies::Keep::kForOneFill, urgency, source.Label(id));
}

void HostTier::Provide(Page& page, Urgency urgency) {
  AddressSpace& space = *page.space;
  const PageId id = page.id;
  if (!space.source.origins().bypasses_cache() || space.source.copies().FileBytes(id) == 0) return;
  DivideIfStale();
  if (space.source.copies().Has(id)) return;
  space.source.copies().Drop(id);  // One that failed.
  const Need need = NeedOf(page);
  // With unified memory, that would be the same bytes twice in the same RAM.
  if (need == Need::kResident && pool_.link().device().info().is_unified) return;
  const bool from_disk = need == Need::kSpare && page.slot != kNoSlot;
  if (!from_disk && MakeRoom(space.source.copies().FileBytes(id), need) && Keep(page, urgency))
    return;
  StartPassing(page, urgency);
}

void HostTier::ReadAhead(AddressSpace& space) noexcept {
  if (!space.source.origins().bypasses_cache()) return;
  try {
    DivideIfStale();
    const std::vector<size_t>& fills = space.disk.fills;
    const size_t first = std::ranges::lower_bound(fills, space.next_fill()) - fills.begin();
    std::vector<PageId> wanted;
    Bytes bytes = 0;
    for (size_t i = 0; i < fills.size(); ++i) {
      const PageId id = space.plan().fills[fills[(first + i) % fills.size()]].page;
      bytes += space.source.copies().FileBytes(id);
      if (bytes > ahead_room_) break;
      wanted.push_back(id);
    }
    KeepAheadOnly(space, std::move(wanted));
    int starts = 0;
    for (const PageId id : space.disk.ahead) {
      if (space.source.copies().Has(id)) continue;
      if (starts == kStartsPerCall || !StartPassing(space.pages[id], Urgency::kPrefetch)) return;
      ++starts;
    }
  } catch (const std::exception& error) {
    pool_.link().log().Debug(Format("reading ahead failed: {}", error.what()));
  }
}

bool HostTier::MayPin(Bytes bytes) const {
  return pool_.lockable() > 0 && expected_overlay_bytes_ == 0 &&
         bytes <= pool_.registrar().budget().room() &&
         (scheduler_.rounds() >= refused_until_ || PinnedBytes() + bytes <= most_pinned_);
}

const PinnedPages::PinnedPage* HostTier::PromisePinned(AddressSpace& space, PageId page,
                                                       uint64_t content, Bytes bytes) {
  space.source.pinned().Drop(page);  // Its other form.
  if (!MayPin(bytes)) return nullptr;
  if (space.source.origins().bypasses_cache()) {
    DivideIfStale();
    // So that the disk has even work all through the step. A graph reads nothing from it.
    if (!space.pages[page].kept_in_ram && space.source.copies().FileBytes(page) > 0 &&
        !space.planner.is_for_graphs())
      return nullptr;
    if (space.source.copies().IsKept(page)) space.source.copies().Drop(page);  // It is larger.
    if (!MakeRoom(bytes, Need::kKept)) return nullptr;
    NoteChange();
  } else if (!TakeSpareRam(bytes)) {
    return nullptr;
  }
  return space.source.pinned().Promise(page, content, bytes);
}

// It looks once in a step, and when the claims have changed.
bool HostTier::TakeSpareRam(Bytes bytes) {
  const std::pair look(scheduler_.rounds(), pool_.ledger()->claimed());
  if (std::exchange(last_look_, look) != look) {
    Bytes unplaced = 0;
    for (const AddressSpace* space : scheduler_.spaces()) {
      for (const auto& [page, copy] : space->source.pinned().all())
        unplaced += copy.buffer->is_placed() ? 0 : copy.buffer->bytes();
    }
    spare_ram_ = std::max(Less(pool_.ReadSpareRam(), unplaced), pool_.arena().IdleBytes());
  }
  if (bytes > spare_ram_) return false;
  spare_ram_ -= bytes;
  return true;
}

Bytes HostTier::PinnedBytes() const {
  Bytes bytes = 0;
  for (const AddressSpace* space : scheduler_.spaces()) bytes += space->source.pinned().bytes();
  return bytes;
}

bool HostTier::NoteRefusal(const Error& error) {
  const Bytes before = PinnedBytes();
  pool_.link().log().Debug(Format("cannot pin more of RAM: {}", error.what()));
  for (AddressSpace* space : scheduler_.spaces()) {
    PinnedPages& pinned = space->source.pinned();
    std::vector<PageId> placed;
    std::vector<PageId> dropped;
    for (const auto& [page, copy] : pinned.all())
      (copy.buffer->is_placed() ? placed : dropped).push_back(page);
    if (space->graph_bytes.empty())
      dropped.insert(dropped.end(), placed.begin() + std::ssize(placed) * 3 / 4, placed.end());
    for (const PageId page : dropped) pinned.Drop(page);
  }
  most_pinned_ = PinnedBytes();
  refused_until_ = scheduler_.rounds() + kStepsAfterRefusal;
  pool_.NoteRefusal();
  pool_.arena().Trim();
  NoteChange();
  return most_pinned_ < before;
}

void HostTier::ExpectOverlays(Bytes bytes) {
  expected_overlay_bytes_ = bytes;
  bytes > 0 ? Divide() : NoteChange();
}

// They may always have a quarter, and more while nothing that streams would lose its place.
Bytes HostTier::OverlayExcess(Bytes bytes) {
  DivideIfStale();
  const Bytes room = Room();
  return Less(pool_.tallies().overlays + bytes, std::max(room / 4, Less(room, streamed_bytes_)));
}

}  // namespace libpager
