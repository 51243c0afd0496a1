#pragma once

#include <functional>
#include <future>
#include <vector>

#include "libpager/plan/plan.h"
#include "libpager/transfer/transfer.h"

namespace libpager {

struct Frame;
class AddressSpace;

// What a call must wait for or do, without the pager's lock, before it tries again.
struct Obstacle {
  FencePtr fence;
  TransferPtr transfer;
  std::function<void()> work;
  bool awaits_idle = false;  // The work ends only once the whole device is idle.

  explicit operator bool() const { return fence != nullptr || transfer != nullptr || work; }
  bool waits_for_device() const { return fence != nullptr || awaits_idle; }
};

inline Obstacle UnlessReady(const std::shared_future<void>& task) {
  if (!task.valid() || task.wait_for(Seconds(0)) == std::future_status::ready) return {};
  return {.work = [task] { task.wait(); }};
}

// Room for one page's packed bytes.
struct PackedSlot {
  uint64_t content = 0;  // What it has, or is on its way, as PackedSource numbers it.
  TransferPtr latest;    // The last fill to use it, until Settle sees that queued.
  FenceSet work;

  // As Page's.
  Obstacle Settle();
};

// Addresses at which a frame can be mapped: a slice of a vbar, or a buffer of packed slots.
struct Page {
  AddressSpace* space = nullptr;
  Frame* frame = nullptr;  // The one mapped here, whichever page's bytes it shows.
  Address address = 0;     // Unless the store keeps addresses, 0 while it has no frame.
  Bytes bytes = 0;
  PageId id = 0;          // In the layout, unless it is a buffer.
  SlotId slot = kNoSlot;  // In the plan.
  uint32_t pins = 0;
  std::atomic<bool> is_committed = false;  // The driver has mapped `frame` here.
  bool held = false;             // `frame` has this page's bytes, or they are on their way.
  bool scrubbed = false;         // It has nothing but zeros between its tensors.
  bool is_private = false;       // It is never shared, since a shared frame failed its comparison.
  bool kept_in_ram = false;      // By the host tier's plan, whether or not it has been read yet.
  bool has_expert_copy = false;  // So its file is read only for pins by range.
  TransferPtr filling;           // Until Settle sees it queued.

  // The work that goes through this address, and that a new holder of the frame inherits.
  FenceSet writes;
  FenceSet reads;

  // For the demand cache, in pins of the vbar.
  uint64_t last_pinned = 0;
  uint64_t usual_gap = 0;  // 0 until it has been pinned twice.

  // Of each segment, while it is held in part: whether it is yet to be filled. Otherwise empty.
  std::vector<bool> missing;
  std::vector<bool> missing_before;  // While `filling` adds to what it had.
  // Of each segment: whether its repeatable edit is yet to be applied. Empty if none's is.
  std::vector<bool> unedited;

  std::vector<PackedSlot> packed_slots;

  bool is_buffer() const { return !packed_slots.empty(); }
  bool is_shared() const;
  bool is_complete() const { return held && missing.empty() && unedited.empty(); }
  // Whether one copy can run on into the other. Both must have frames.
  bool IsFollowedBy(const Page& next) const;
  // All that a writer must wait for, once it is settled.
  FenceSet Work() const;

  // Takes in the results of fills that are queued. One that is not is the obstacle.
  Obstacle Settle();

  // What stands in the way of unmapping it.
  Obstacle Unfinished();
};

// Device memory for one page at a time.
struct Frame {
  std::optional<Memory> memory;  // With virtual memory, once it is committed.
  Address address = 0;           // In an arena, or if it is lent.
  uint64_t chunk = 0;  // No copy spans two. Unlike an address, its number is never reused.
  Bytes bytes = 0;
  uint64_t serial = 0;  // How many frames were created before it.
  std::vector<Page*> mapped;
  Page* holder = nullptr;         // The last page written here. Its fences guard the frame.
  AddressSpace* owner = nullptr;  // Charged for it. Null while the frame waits to be released.
  SlotId slot = kNoSlot;          // In the owner's plan. A frame with none is in its demand cache.

  // With other programs. It has no `memory`, is never written, and ends with its one mapping.
  bool shared = false;

  bool lent = false;  // To the allocator. It then has no owner either.
  FenceSet borrowers_work;

  bool retiring() const { return owner == nullptr && !lent; }
  bool pinned() const { return lent || (holder != nullptr && holder->held && holder->pins > 0); }
};

inline bool Page::is_shared() const { return frame != nullptr && frame->shared; }

}  // namespace libpager
