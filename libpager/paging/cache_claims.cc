#include "libpager/paging/cache_claims.h"

#include <algorithm>
#include <array>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr size_t kMostLeftovers = 8;  // Each keeps its files open.

}  // namespace

bool CacheClaims::LeaveRoomFor(const FileRanges& ranges) const {
  if (given_up_) return false;
  FileRanges all = ranges;
  for (const AddressSpace* space : scheduler_.spaces())
    all.Add(space->source.origins().claim()->ranges());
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
  if (leftover == leftovers_.end()) return DropPinnedPages() || ForfeitPackedCache();
  (*leftover)->Forfeit();
  Discard({std::move(*leftover)});
  leftovers_.erase(leftover);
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

// A graph has the addresses of its mappings.
bool CacheClaims::ForfeitPackedCache() {
  for (AddressSpace* space : scheduler_.spaces()) {
    if (!space->source.packed().uses_caches() || !space->graph_bytes.empty()) continue;
    RetirePackedCache(*space);
    Review();
    return true;
  }
  return false;
}

void CacheClaims::RetirePackedCache(AddressSpace& space) {
  Retiring& retiring = Retire(space);
  retiring.mappings = space.source.packed().GiveUpCaches();
  retiring.mappings.claim->Forfeit();
}

// Under a budget that was set, the cache that a closed model leaves still counts, and may serve the
// next model of the same files.
void CacheClaims::Leave(AddressSpace& space) {
  for (Mappings& unused : std::array{space.source.packed().GiveUpCaches(), space.source.Close()}) {
    const std::shared_ptr<CacheClaim>& claim = unused.claim;
    if (claim != nullptr && !pool_.is_automatic() && claim->ranges().bytes() > 0) {
      leftovers_.push_back(claim);
    }
    Discard(std::move(unused));
  }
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
      if (space->source.packed().uses_caches()) RetirePackedCache(*space);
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
