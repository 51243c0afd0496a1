#include "libpager/paging/cache_claims.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/plan/packed_plan.h"

namespace libpager {
namespace {

constexpr size_t kMostLeftovers = 8;  // Each keeps its files open.

// What the page cache saves a page, in the order in which it gives them room.
enum class Saving { kEveryStep, kReload, kNothing };

Saving SavingOf(const AddressSpace& space, const Page& page) {
  const bool has_copy = space.BufferOf(page.id) != nullptr
                            ? space.source.packed().HasCopy(page.id)
                            : space.source.pinned().Has(page.id, PinnedPages::kRaw);
  if (has_copy || (page.has_expert_copy && page.slot == kNoSlot)) return Saving::kNothing;
  const bool stays =
      page.slot != kNoSlot && (!space.Streams(page) || IsKeptPacked(space.plan(), page.id));
  return stays ? Saving::kReload : Saving::kEveryStep;
}

FileRanges RangesOf(const AddressSpace& space, PageId page) {
  FileRanges ranges;
  for (const Segment& segment : space.layout.Segments(page)) {
    if (!segment.is_padding)
      ranges.Add(space.manifest.tensors()[segment.tensor], segment.tensor_offset, segment.bytes);
  }
  return ranges;
}

// Of each page, whether it finds no place in `room`. None is left out that every step reads.
std::vector<bool> ChooseUncached(const AddressSpace& space, Bytes room) {
  std::vector<bool> uncached(space.pages.size());
  for (const Saving saving : {Saving::kEveryStep, Saving::kReload, Saving::kNothing}) {
    for (const Page& page : space.pages) {
      if (SavingOf(space, page) != saving) continue;
      const Bytes bytes = RangesOf(space, page.id).bytes();
      uncached[page.id] = saving != Saving::kEveryStep && bytes > room;
      if (!uncached[page.id]) room = Less(room, bytes);
    }
  }
  return uncached;
}

FileRanges RangesBut(const AddressSpace& space, const std::vector<bool>& uncached) {
  FileRanges ranges;
  for (const Page& page : space.pages) {
    if (!uncached[page.id]) ranges.Add(RangesOf(space, page.id));
  }
  return ranges;
}

}  // namespace

bool CacheClaims::LeaveRoomFor(const FileRanges& ranges) const {
  if (given_up_) return false;
  FileRanges all = ranges;
  for (const AddressSpace* space : scheduler_.spaces()) all.Add(FileRanges(space->manifest));
  return all.bytes() + pool_.tallies().overlays <= pool_.ledger()->limit();
}

void CacheClaims::GiveUp() {
  if (std::exchange(given_up_, true)) return;
  pool_.link().log().Info(Format(
      "the host budget of {} ({}; PAGER_HOST_BUDGET overrides it) cannot hold the models, so "
      "RAM keeps pages that stream and the rest are read from disk",
      FormatSize(pool_.budget()), pool_.reason()));
  while (ForfeitLeftover()) {
  }
  Review();
}

bool CacheClaims::ForfeitLeftover(const FileRanges& wanted) {
  const auto leftover = std::ranges::find_if(leftovers_, [&](const auto& claim) {
    FileRanges both = wanted;
    both.Add(claim->ranges());
    return both.bytes() > wanted.bytes();
  });
  if (leftover == leftovers_.end()) return DropPinnedPages();
  (*leftover)->Forfeit();
  Discard({std::move(*leftover)});
  leftovers_.erase(leftover);
  return true;
}

// The driver holds on to files that it has locked.
bool CacheClaims::Resize(AddressSpace& space, Bytes shortfall) {
  Origins& origins = space.source.origins();
  if (origins.bypasses_cache() || !origins.windows().all().empty()) return false;
  if (shortfall == 0 && origins.uncached().empty()) return false;
  HostLedger& ledger = *pool_.ledger();
  const Bytes cached = origins.claim()->ranges().bytes();
  const Bytes slack = pool_.arena().granule();
  const Bytes spare = std::min(Less(ledger.limit(), ledger.taken()), pool_.ReadSpareRam());
  std::vector<bool> uncached = ChooseUncached(
      space, shortfall > 0 ? Less(cached, shortfall + slack) : cached + Less(spare, slack));
  std::shared_ptr<CacheClaim> claim = ledger.Claim(RangesBut(space, uncached));
  if (claim == nullptr) {  // It can grow only once it has shrunk.
    for (const Page& page : space.pages) {
      if (origins.IsUncached(page.id)) uncached[page.id] = true;
    }
    claim = ledger.Claim(RangesBut(space, uncached));
  }
  if (std::ranges::count(uncached, true) == 0) uncached.clear();
  if (claim == nullptr || uncached == origins.uncached()) return false;
  claim = origins.ExchangeClaim(std::move(claim), std::move(uncached));
  claim->Forfeit();
  Discard({std::move(claim)});
  return true;
}

bool CacheClaims::DropPinnedPages() {
  bool has_dropped = false;
  for (AddressSpace* space : scheduler_.spaces()) {
    if (space->source.pinned().bytes() == 0 || !space->graph_bytes.empty()) continue;
    Retire(*space);
    space->source.pinned().Clear();
    has_dropped = true;
  }
  return has_dropped;
}

// Under a budget that was set, the cache that a closed model leaves still counts, and may serve the
// next model of the same files.
void CacheClaims::Leave(AddressSpace& space) {
  Mappings unused = space.source.Close();
  if (unused.claim != nullptr && !pool_.is_automatic() && unused.claim->ranges().bytes() > 0)
    leftovers_.push_back(unused.claim);
  Discard(std::move(unused));
  while (leftovers_.size() > (given_up_ ? 0 : kMostLeftovers)) ForfeitLeftover();
  given_up_ = std::ranges::any_of(scheduler_.spaces(), [](const AddressSpace* other) {
    return other->source.origins().bypasses_cache();
  });
  try {
    Review();
  } catch (const Error& error) {
    pool_.link().log().Debug(Format("some files stay locked for now: {}", error.what()));
  }
}

Obstacle CacheClaims::Review() {
  for (AddressSpace* space : scheduler_.spaces()) {
    // Graphs and leases in place have the addresses of the mappings.
    if (given_up_ && !space->source.origins().bypasses_cache() && space->graph_bytes.empty() &&
        !space->leases.has_any_in_place()) {
      Retiring& retiring = Retire(*space);
      retiring.mappings = space->source.BypassCache();
    }
  }
  Obstacle first;
  for (auto retiring = retiring_.begin(); retiring != retiring_.end();) {
    if (Obstacle obstacle = retiring->Unfinished()) {
      if (!first) first = std::move(obstacle);
      ++retiring;
    } else {
      Discard(std::move(retiring->mappings));
      retiring = retiring_.erase(retiring);
    }
  }
  return first;
}

CacheClaims::Retiring& CacheClaims::Retire(AddressSpace& space) {
  Retiring& retiring = retiring_.emplace_back(Retiring{.fences = space.reads_in_place});
  retiring.fences.Add(space.table_write_backs);
  for (const Page* page : space.AllPages()) {
    if (page->filling != nullptr) retiring.transfers.push_back(page->filling);
    retiring.fences.Add(page->writes);
  }
  return retiring;
}

Obstacle CacheClaims::Retiring::Unfinished() {
  for (; !transfers.empty(); transfers.pop_back()) {
    if (!transfers.back()->queued()) return {.transfer = transfers.back()};
    fences.Add(transfers.back()->fences());
  }
  return {.fence = fences.Prune()};
}

// The end of a forfeited claim can take seconds.
void CacheClaims::Discard(Mappings mappings) {
  mappings.windows.clear();
  if (mappings.claim == nullptr || !mappings.claim->forfeited()) return;
  pool_.link().slow_calls().Post([claim = std::move(mappings.claim)] {});
}

}  // namespace libpager
