#include "libpager/paging/host_tier.h"

#include <algorithm>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr int kStartsPerCall = 32;  // They are made under the lock.

// By first use, and each once.
std::vector<PageId> StreamedFromFiles(const Tenant& tenant) {
  std::vector<PageId> pages;
  if (!tenant.active || !tenant.source.is_pooled()) return pages;
  std::vector<bool> seen(tenant.pages.size());
  for (const Fill& fill : tenant.plan().fills) {
    if (!fill.streams() || seen[fill.page] || tenant.source.FileBytes(fill.page) == 0) continue;
    seen[fill.page] = true;
    pages.push_back(fill.page);
  }
  return pages;
}

void ChooseKept(Tenant& tenant, std::span<const PageId> streamed, Bytes room) {
  std::vector<HostCandidate> candidates;
  candidates.reserve(streamed.size());
  for (const PageId id : streamed) {
    candidates.push_back({tenant.source.FileBytes(id), tenant.source.IsKept(id)});
  }
  SpreadKeptPages(candidates, room);
  for (Page& page : tenant.pages) page.kept_in_ram = false;
  std::vector<bool> from_disk(tenant.pages.size());
  for (size_t i = 0; i < streamed.size(); ++i) {
    tenant.pages[streamed[i]].kept_in_ram = candidates[i].kept;
    from_disk[streamed[i]] = !candidates[i].kept;
  }
  tenant.disk.fills.clear();
  for (size_t fill = 0; fill < tenant.plan().fills.size(); ++fill) {
    if (from_disk[tenant.plan().fills[fill].page]) tenant.disk.fills.push_back(fill);
  }
}

// Drops what was read ahead for any page but those of `wanted`.
void KeepAheadOnly(Tenant& tenant, std::vector<PageId> wanted) {
  for (const PageId id : tenant.disk.ahead) {
    if (!tenant.source.IsKept(id) && std::ranges::find(wanted, id) == wanted.end()) {
      tenant.source.DropCopy(id);
    }
  }
  tenant.disk.ahead = std::move(wanted);
}

Tenant::DiskPlan::Basis BasisOf(const Tenant& tenant) {
  return {tenant.plans_made(), tenant.source.version(), tenant.active};
}

}  // namespace

// A tenant that cannot be pooled yet keeps its claim. The arena rounds up by less than a granule.
Bytes HostTier::Room() const {
  FileRanges mapped;
  for (const Tenant* tenant : tenancy_.tenants()) {
    if (!tenant->source.is_pooled()) mapped.Add(tenant->source.claim()->ranges());
  }
  return Less(RoundDown(pool_.ledger()->limit(), pool_.arena().granule()), mapped.bytes());
}

void HostTier::DivideIfStale() {
  const auto has_changed = [](const Tenant* tenant) {
    return tenant->disk.basis != BasisOf(*tenant);
  };
  if (is_stale_ || std::ranges::any_of(tenancy_.tenants(), has_changed)) Divide();
}

void HostTier::Divide() {
  std::vector<std::pair<std::vector<PageId>, Bytes>> streamed;
  Bytes largest = 0;
  streamed_bytes_ = 0;
  for (const Tenant* tenant : tenancy_.tenants()) {
    auto& [pages, bytes] = streamed.emplace_back(StreamedFromFiles(*tenant), 0);
    for (const PageId page : pages) {
      bytes += tenant->source.FileBytes(page);
      largest = std::max(largest, tenant->source.FileBytes(page));
    }
    streamed_bytes_ += bytes;
  }
  const Bytes room = Less(Room(), pool_.tallies().overlays + expected_overlay_bytes_);
  ahead_room_ = ReadAheadBytes(room, streamed_bytes_, largest);
  copy_room_ = room - ahead_room_;
  for (size_t i = 0; i < streamed.size(); ++i) {
    Tenant& tenant = *tenancy_.tenants()[i];
    const auto& [pages, bytes] = streamed[i];
    ChooseKept(tenant, pages, Portion(copy_room_, bytes, streamed_bytes_));
    if (tenant.disk.fills.empty() || expected_overlay_bytes_ > 0) KeepAheadOnly(tenant, {});
    tenant.disk.basis = BasisOf(tenant);
  }
  MakeRoom(0, Need::kKept);
  is_stale_ = false;
  may_trim_ = true;
}

HostTier::Need HostTier::NeedOf(const Page& page) {
  const Tenant& tenant = *page.tenant;
  if (page.kept_in_ram) return Need::kKept;
  if (!tenant.active) return Need::kIdle;
  if (tenant.Stays(page)) return Need::kResident;
  const bool is_cached = page.held && tenant.plan().slots[tenant.Id(page)] == kNoSlot;
  return is_cached ? Need::kOnDevice : Need::kSpare;
}

bool HostTier::MakeRoom(Bytes bytes, Need need) {
  Bytes used = 0;
  for (const Tenant* tenant : tenancy_.tenants()) used += tenant->source.kept_bytes();
  if (used + bytes <= copy_room_) return true;
  if (need == Need::kResident) return false;

  // Of idle tenants the one that ran longest ago, and of the demand cache what will stay longest.
  std::vector<std::tuple<Need, double, Tenant*, PageId>> victims;
  Bytes droppable = 0;
  for (Tenant* tenant : tenancy_.tenants()) {
    if (tenant->source.kept_bytes() == 0) continue;
    for (const Page& page : tenant->pages) {
      const PageId id = tenant->Id(page);
      const Need needed = NeedOf(page);
      if (needed >= need || !tenant->source.IsKept(id)) continue;
      const double order = needed == Need::kOnDevice
                               ? -tenant->Worth(page)
                               : static_cast<double>(tenant->last_round.value_or(0));
      victims.emplace_back(needed, order, tenant, id);
      droppable += tenant->source.FileBytes(id);
    }
  }
  if (bytes > 0 && used - droppable + bytes > copy_room_) return false;
  std::ranges::sort(victims);
  for (const auto& [needed, order, tenant, id] : victims) {
    if (used + bytes <= copy_room_) break;
    used -= tenant->source.FileBytes(id);
    tenant->source.DropCopy(id);
  }
  return true;
}

bool HostTier::Keep(Page& page, Urgency urgency) {
  Source& source = page.tenant->source;
  const PageId id = page.tenant->Id(page);
  Bytes locked = source.FileBytes(id) + ahead_room_;
  for (const Tenant* tenant : tenancy_.tenants()) locked += tenant->source.locked_bytes();
  if (locked <= pool_.lockable() && source.StartCopy(id, Source::Keep::kLocked, urgency))
    return true;
  if (source.StartCopy(id, Source::Keep::kCached, urgency)) return true;
  // Pinned memory that is no longer needed may have the room.
  if (locked > pool_.lockable() && std::exchange(may_trim_, false)) pool_.arena().Trim();
  return false;
}

bool HostTier::StartPassing(Page& page, Urgency urgency) {
  Source& source = page.tenant->source;
  const PageId id = page.tenant->Id(page);
  return pool_.tallies().passing + source.FileBytes(id) <= ahead_room_ &&
         source.StartCopy(id, Source::Keep::kForOneFill, urgency);
}

void HostTier::Provide(Page& page, Urgency urgency) {
  Tenant& tenant = *page.tenant;
  const PageId id = tenant.Id(page);
  if (!tenant.source.is_pooled() || tenant.source.FileBytes(id) == 0) return;
  DivideIfStale();
  if (tenant.source.HasCopy(id)) return;
  tenant.source.DropCopy(id);  // One that failed.
  const Need need = NeedOf(page);
  // With unified memory, that would be the same bytes twice in the same RAM.
  if (need == Need::kResident && pool_.link().device().info().is_unified) return;
  const bool from_disk = need == Need::kSpare && tenant.plan().slots[id] != kNoSlot;
  if (!from_disk && MakeRoom(tenant.source.FileBytes(id), need) && Keep(page, urgency)) return;
  StartPassing(page, urgency);
}

void HostTier::ReadAhead(Tenant& tenant) noexcept {
  if (!tenant.source.is_pooled()) return;
  try {
    DivideIfStale();
    const std::vector<size_t>& fills = tenant.disk.fills;
    const size_t first = std::ranges::lower_bound(fills, tenant.next_fill()) - fills.begin();
    std::vector<PageId> wanted;
    Bytes bytes = 0;
    for (size_t i = 0; i < fills.size(); ++i) {
      const PageId id = tenant.plan().fills[fills[(first + i) % fills.size()]].page;
      bytes += tenant.source.FileBytes(id);
      if (bytes > ahead_room_) break;
      wanted.push_back(id);
    }
    KeepAheadOnly(tenant, std::move(wanted));
    int starts = 0;
    for (const PageId id : tenant.disk.ahead) {
      if (tenant.source.HasCopy(id)) continue;
      if (starts == kStartsPerCall || !StartPassing(tenant.pages[id], Urgency::kPrefetch)) return;
      ++starts;
    }
  } catch (const std::exception& error) {
    pool_.link().log().Debug(Format("reading ahead failed: {}", error.what()));
  }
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
