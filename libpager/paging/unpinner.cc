#include "libpager/paging/unpinner.h"

#include <algorithm>

#include "libpager/base/ordering.h"

namespace libpager {

void Unpinner::Unpin(Lease& lease, const std::optional<Event>& after) try {
  pager_.device().ThrowIfLost();
  if (lease.stream && pager_.device().IsCapturing(*lease.stream)) {
    Fail(PAGER_ERROR_UNSUPPORTED, "the stream has begun capturing a CUDA graph since the pin");
  }
  if (pager_.options().sync || pager_.options().check) return UnpinSlowly(lease, after);
  const Lock lock(pager_.lock());
  Guard(lease, RecordEnd(lease, after));
  Release(lease);
  // Usually the next pin queues the fills that this frees. If the caller waits for the whole device
  // in between, they then run beside its next kernel instead of lengthening that wait.
  if (lease.first_ticket && (space_.leases.count() > 0 || space_.follower.between_steps()))
    pager_.table().Prefetch(space_);
} catch (...) {
  if (lease.is_held() && pager_.device().lost()) {
    const Lock lock(pager_.lock());
    Release(lease);
  }
  pager_.Rethrow();
}

// Under the lock, so that the fences of one stream are numbered in the order they are recorded.
FencePtr Unpinner::RecordEnd(const Lease& lease, const std::optional<Event>& after) {
  Link& link = pager_.link();
  if (after) return link.Relay(*after);
  if (!lease.stream) return nullptr;
  const auto stays = [&](PageRange range) {
    return std::ranges::all_of(space_.In(range),
                               [&](const Page& page) { return space_.Stays(page); });
  };
  if (lease.first_ticket && lease.access != Access::kWrite && *lease.stream == Stream::kNull &&
      !link.device().info().is_host && space_.plan().slot_count > 0 &&
      std::ranges::all_of(lease.pages, stays)) {
    return ShareEnd();
  }
  return link.events().Record(*lease.stream);
}

// An event after a kernel costs about as much as a launch. Nobody is waiting for the memory of
// pages that stay, so a few of their leases share one, as does the end of the step.
FencePtr Unpinner::ShareEnd() {
  constexpr uint32_t kMostLeases = 16;
  if (shared_end_ == nullptr || !shared_end_->is_open()) {
    shared_end_ = pager_.link().events().Defer(Stream::kNull);
    shared_end_leases_ = 0;
  }
  if (++shared_end_leases_ >= kMostLeases || space_.follower.between_steps()) shared_end_->Seal();
  return shared_end_;
}

void Unpinner::Guard(const Lease& lease, const FencePtr& end) {
  Lane::Queued write_back;
  if (!lease.overlays.empty()) write_back = WriteBack(lease.overlays, end);
  if (lease.in_place && Keeps(Ordering::kUnregisterAfterReadsInPlace))
    space_.reads_in_place.Add(end);
  if (!lease.passes.empty()) space_.source.origins().files().NoteRead(end);
  if (lease.footprint != nullptr) GuardFootprint(*lease.footprint, end);
  if (lease.guess_end != nullptr && Keeps(Ordering::kPinAfterGuess)) {
    space_.source.origins().files().NoteRead(lease.guess_end);
    GuardFootprint(*lease.footprint, lease.guess_end);
  }
  for (const PageRange range : lease.pages) {
    for (Page& page : space_.In(range)) {
      (lease.changes_memory() ? page.writes : page.reads).Add(end);
      if (write_back.fence && Keeps(Ordering::kWriteBackCountsAsRead))
        page.reads.Add(write_back.fence);
    }
  }
  keeper_.AfterUse(lease);
  if (write_back.error) std::rethrow_exception(write_back.error);
}

void Unpinner::GuardFootprint(const GraphFootprint& footprint, const FencePtr& end) {
  for (const GraphFootprint::Alias& alias : footprint.aliases) {
    if (Keeps(Ordering::kLaunchCountsForAliases)) space_.pages[alias.page].reads.Add(end);
  }
  for (const auto& [buffer, kept] : footprint.buffers) {
    if (Keeps(Ordering::kLaunchCountsForPackedBuffers)) buffer->writes.Add(end);
    if (buffer->bank) {
      ++buffer->bank->version;
      continue;
    }
    for (PackedSlot& slot : buffer->packed_slots) slot.content = 0;
    for (const auto& [page, place] : kept)
      buffer->packed_slots[place.index].content = space_.source.packed().ContentOf(page);
  }
  space_.reads_in_place.Add(end);
  for (const std::weak_ptr<HostBuffer>& each : footprint.host_buffers) {
    if (const std::shared_ptr<HostBuffer> buffer = each.lock()) buffer->Guard(end);
  }
  space_.counters.uploaded_bytes += footprint.copied_bytes;
  space_.counters.decoded_bytes += footprint.decoded_bytes;
}

// Queues the copies into the overlays, and on success makes them the source of their segments.
Lane::Queued Unpinner::WriteBack(std::span<const Overlay> overlays, const FencePtr& end) {
  std::vector<Copy> copies;
  for (const auto& [segment, address, buffer] : overlays)
    buffer->AddCopies(0, segment->bytes, address, copies);
  FenceSet written;
  if (Keeps(Ordering::kWriteBackAfterWrite)) written.Add(end);
  const size_t into_overlays = copies.size();
  if (const TableCopies* tables = space_.source.tables()) {
    for (const auto& [segment, address, buffer] : overlays)
      tables->AddWriteBack(*segment, address, copies);
  }
  const bool writes_table = copies.size() > into_overlays;
  if (writes_table && Keeps(Ordering::kWriteBackAfterReadsInPlace))
    written.Add(space_.reads_in_place);
  const Manifest& manifest = space_.manifest;
  const WeightId weight = manifest.tensors()[overlays.front().segment->tensor].weight;
  Lane::Queued queued = pager_.link().Download(written, copies, manifest.weights()[weight].name);
  for (const Overlay& overlay : overlays) overlay.buffer->Guard(queued.fence);
  if (writes_table) space_.table_write_backs.Add(queued.fence);
  if (!queued.error) space_.source.Adopt(overlays, queued.fence);
  return queued;
}

void Unpinner::Release(Lease& lease) {
  lease.lessor = nullptr;
  lease.overlays.clear();
  lease.passes.clear();
  space_.leases.Remove(lease);
  for (size_t i = 0; lease.first_ticket && i < lease.weights.size(); ++i)
    space_.follower.Unpinned(*lease.first_ticket + i);
  pager_.table().Unpin(space_, lease);
  pager_.budget().FitInBackground();
}

void Unpinner::UnpinSlowly(Lease& lease, const std::optional<Event>& after) {
  Checker* const checker = pager_.checker();
  const std::string_view name = lease.Name(space_.manifest);
  FenceSet finished;
  {
    const Lock lock(pager_.lock());
    const FencePtr end = RecordEnd(lease, after);
    Guard(lease, end);
    finished.Add(end);
    for (const PageRange range : lease.pages) {
      for (const Page& page : space_.In(range)) {
        if (lease.access == Access::kWrite) finished.Add(page.reads);
      }
    }
  }
  pager_.lock().Wait(finished, space_.counters.host_waits, name);

  std::exception_ptr wrong_bytes;
  try {
    if (checker != nullptr) checker->Verify(space_, lease, "when it was unpinned");
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_WRONG_BYTES) throw;
    wrong_bytes = std::current_exception();
  }
  try {
    FenceSet poisoned;
    {
      const Lock lock(pager_.lock());
      Release(lease);
      if (checker != nullptr)
        poisoned = checker->PoisonUnpinned(space_, lease, pager_.table().pool());
    }
    pager_.lock().Wait(poisoned, space_.counters.host_waits, name);
  } catch (const Error& error) {
    log().Warn(Format("cannot poison '{}': {}", Printable(name), error.what()));
  }
  if (wrong_bytes) std::rethrow_exception(wrong_bytes);
}

}  // namespace libpager
