#include "libpager/memory/frame.h"

#include "libpager/base/ordering.h"

namespace libpager {

Obstacle PackedSlot::Settle() {
  if (latest == nullptr) return {};
  if (!latest->queued()) return {.transfer = latest};
  if (Keeps(Ordering::kPackedSlotReuseAfterDecode)) work.Add(latest->fences());
  if (latest->failed()) content = 0;
  latest = nullptr;
  return {};
}

bool Page::IsFollowedBy(const Page& next) const {
  return address + bytes == next.address && frame->chunk == next.frame->chunk;
}

FenceSet Page::Work() const {
  FenceSet work = reads;
  work.Add(writes);
  return work;
}

Obstacle Page::Settle() {
  for (PackedSlot& packed : packed_slots) {
    if (Obstacle obstacle = packed.Settle()) return obstacle;
  }
  if (filling == nullptr) return {};
  if (!filling->queued()) return {.transfer = filling};
  writes.Add(filling->fences());
  // Leases may be reading what it had.
  if (filling->failed() && missing_before.empty()) held = false;
  if (filling->failed()) missing.swap(missing_before);
  missing_before.clear();
  filling = nullptr;
  return {};
}

Obstacle Page::Unfinished() {
  if (Obstacle obstacle = Settle()) return obstacle;
  for (PackedSlot& packed : packed_slots) {
    if (FencePtr fence = packed.work.Prune(); fence && Keeps(Ordering::kReleaseAfterDecode))
      return {.fence = std::move(fence)};
  }
  FencePtr fence = reads.Prune();
  return {.fence = fence != nullptr ? std::move(fence) : writes.Prune()};
}

}  // namespace libpager
