#include "libpager/paging/host_budget.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/clock.h"

namespace libpager {
namespace {

// A graph has an overlay's address built in, and a lease may be reading or writing it.
bool MaySpill(const AddressSpace& space, const Segment& segment) {
  return space.graph_bytes.empty() &&
         !space.leases.Holds(space.manifest.tensors()[segment.tensor].weight);
}

// First those that are needed least, and of those, first the ones that need no waiting for.
std::vector<std::pair<AddressSpace*, Spill>> ChooseSpills(std::span<AddressSpace* const> spaces,
                                                          Bytes bytes) {
  std::vector<std::tuple<HostTier::Need, bool, size_t, const Segment*>> candidates;
  for (size_t i = 0; i < spaces.size() && bytes > 0; ++i) {
    const AddressSpace& space = *spaces[i];
    const Overlays& overlays = space.source.overlays();
    for (const Segment& segment : space.layout.segments()) {
      if (overlays.InRam(segment) == nullptr || !MaySpill(space, segment)) continue;
      const Page& page = space.pages[space.layout.PageAt(segment.vbar_offset)];
      candidates.emplace_back(HostTier::NeedOf(page), !overlays.HasLanded(segment), i, &segment);
    }
  }
  std::ranges::sort(candidates);
  std::vector<std::pair<AddressSpace*, Spill>> spills;
  for (const auto& [need, is_pending, i, segment] : candidates) {
    if (bytes == 0) break;
    spills.emplace_back(spaces[i], spaces[i]->source.BeginSpill(*segment));
    bytes = Less(bytes, spills.back().second.buffer->bytes());
  }
  return spills;
}

using Promise = HostBudget::Promise;

Bytes MissingBytes(std::span<const Promise> promises) {
  Bytes bytes = 0;
  for (const Promise& promise : promises) {
    if (promise.buffer == nullptr) bytes += RoundUp(promise.bytes, kDirectBlock);
  }
  return bytes;
}

bool PromiseAll(HostPool& pool, std::span<Promise> promises, bool may_overdraw) {
  for (auto& [bytes, buffer] : promises) {
    if (buffer != nullptr) continue;
    buffer = HostBuffer::Promise(pool.arena(), bytes, pool.tallies().overlays, may_overdraw);
    if (buffer == nullptr) return false;
  }
  return true;
}

[[noreturn]] void Refuse(std::span<const Promise> promises, std::string_view weight,
                         const HostPool& pool) {
  Bytes bytes = 0;
  for (const Promise& promise : promises) bytes += RoundUp(promise.bytes, kDirectBlock);
  if (bytes > pool.ledger()->limit()) {
    Fail(PAGER_ERROR_BUDGET_TOO_SMALL, "a host budget of {} is too small to write to '{}' ({})",
         FormatSize(pool.budget()), Printable(weight), FormatSize(bytes));
  }
  Fail(PAGER_ERROR_BUSY,
       "the host budget is busy: writing to '{}' takes {}, and other leases, graphs or expert "
       "caches hold too much of {}",
       Printable(weight), FormatSize(bytes), FormatSize(pool.budget()));
}

}  // namespace

std::shared_ptr<CacheClaim> HostBudget::ClaimCache(const Manifest& manifest) {
  const FileRanges ranges(manifest);
  for (bool waited = false;; waited = true) {
    {
      const Lock lock(lock_);
      if (host_.link().device().info().is_host || host_.link().device().info().is_unified) {
        Bytes models = manifest.bytes();
        for (const AddressSpace* space : scheduler_.spaces()) models += space->manifest.bytes();
        host_.LeaveToDevice(
            RamForDevice(host_.link().device().info().is_unified, table_.budget(), models));
        tier_.NoteChange();
      }
      if (!claims_.LeaveRoomFor(ranges)) return nullptr;
      if (std::shared_ptr<CacheClaim> claim = host_.ledger()->Claim(ranges)) return claim;
      if (!claims_.ForfeitLeftover(ranges) && waited) return nullptr;
    }
    lock_.Overcome([this]() { return claims_.Review(); });
    host_.AwaitPlacing();
    host_.arena().Trim();
    host_.AwaitReleases();
  }
}

bool HostBudget::SpillOverlays(Bytes incoming) {
  std::vector<std::pair<AddressSpace*, Spill>> spills;
  {
    const Lock lock(lock_);
    if (!claims_.are_given_up()) return false;
    spills = ChooseSpills(scheduler_.spaces(), tier_.OverlayExcess(incoming));
  }
  for (auto& [space, spill] : spills) {
    spill.Write(host_.link(), spill.file->file()->path());
    const Lock lock(lock_);
    if (MaySpill(*space, *spill.segment)) space->source.FinishSpill(spill);
    spill.buffer = nullptr;
  }
  return !spills.empty();
}

void HostBudget::Keep(std::span<Promise> promises, std::string_view weight) {
  const absl::Cleanup expect_none = [&] {
    const Lock lock(lock_);
    tier_.ExpectOverlays(0);
  };
  const auto start = Clock::now();
  for (bool waited = false; MissingBytes(promises) > 0;) {
    const Bytes missing = MissingBytes(promises);
    if (SpillOverlays(missing)) continue;
    {
      const Lock lock(lock_);
      if (claims_.are_given_up()) tier_.ExpectOverlays(missing);
      if (PromiseAll(host_, promises, /*may_overdraw=*/false)) return;
      if (!claims_.are_given_up()) {
        if (!claims_.ForfeitLeftover() && std::exchange(waited, true)) claims_.GiveUp();
      } else if (claims_.DropPinnedPages()) {
        continue;
      } else if (host_.tallies().overlays + MissingBytes(promises) > tier_.Room() ||
                 Clock::now() - start > host_.link().stall_limit()) {
        if (host_.is_automatic() && PromiseAll(host_, promises, /*may_overdraw=*/true)) return;
        Refuse(promises, weight, host_);
      }
    }
    AwaitHostMemory();
  }
}

// For the copies and mappings that have been dropped while a read or a queued copy still had them.
void HostBudget::AwaitHostMemory() {
  std::vector<TransferPtr> filling;
  lock_.Overcome([&]() {
    for (const AddressSpace* space : scheduler_.spaces()) {
      for (const Page& page : space->pages) {
        if (page.filling != nullptr) filling.push_back(page.filling);
      }
    }
    return claims_.Review();
  });
  for (const TransferPtr& transfer : filling) transfer->WaitUntilQueued();
  host_.AwaitReleases();
}

void HostBudget::ReserveOverlays(const AddressSpace& space, Lease& lease) {
  std::vector<const Segment*> segments = lease.Segments(space.manifest, space.layout);
  std::erase_if(segments, [](const Segment* segment) { return segment->is_padding; });
  std::vector<Promise> promises;
  promises.reserve(segments.size());
  {
    const Lock turn(
        spilling_);  // Also so that no write begins to an overlay that is being spilled.
    for (const Segment* segment : segments)
      promises.push_back({segment->bytes, space.source.overlays().InRam(*segment)});
    Keep(promises, lease.Name(space.manifest));
  }
  std::vector<Overlay> overlays;
  for (size_t i = 0; i < segments.size(); ++i) {
    Place(*promises[i].buffer, lease.Name(space.manifest));
    overlays.push_back(
        {segments[i], lease.AddressOf(*segments[i], space.layout), promises[i].buffer});
  }
  lease.overlays = std::move(overlays);
}

// A driver may pin less than the budget allows.
void HostBudget::Place(HostBuffer& buffer, std::string_view weight) {
  for (;;) {
    try {
      return buffer.Place();
    } catch (const Error& error) {
      if (error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;
      const Lock lock(lock_);
      if (!tier_.NoteRefusal(error)) {
        Fail(error.status(),
             "cannot write to '{}': edits are kept in pinned RAM, and the driver pins no more; "
             "revert some, or free other pinned memory ({})",
             Printable(weight), error.what());
      }
    }
    AwaitHostMemory();
  }
}

}  // namespace libpager
