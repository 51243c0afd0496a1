#include "libpager/paging/placement.h"

#include <numeric>

namespace libpager {
namespace {

struct EmptySlots {
  explicit EmptySlots(const AddressSpace& space) {
    for (SlotId slot = 0; slot < space.plan().slot_count; ++slot) {
      if (space.InSlot(slot) != nullptr) continue;
      ids.push_back(slot);
      sizes.push_back(space.plan().slot_bytes[slot]);
    }
    bytes = std::reduce(sizes.begin(), sizes.end());
  }

  void GiveNext(AddressSpace& space, Frame& frame) {
    space.Adopt(frame, ids[next]);
    bytes -= sizes[next++];
  }

  std::vector<SlotId> ids;
  std::vector<Bytes> sizes;
  size_t next = 0;
  Bytes bytes = 0;  // Of those that have no frame yet.
};

// Returns false if the budget has no room for them all.
bool ClearRoom(PageTable& table, AddressSpace& space, EmptySlots& slots) {
  for (Frame* frame : std::vector(space.frames())) {
    if (frame->slot == kNoSlot && (frame->holder == nullptr || !frame->holder->held))
      table.pool().Retire(*frame);
  }
  while (slots.bytes > 0 &&
         !(table.WillHaveRoom(slots.bytes) && HasRoomInShare(space, slots.bytes))) {
    const Victim victim = ChooseVictim(table.pool().frames(), {space.pages.data(), slots.bytes});
    if (victim.frame == nullptr || victim.standing > Standing::kOwnCache) return false;
    // Between models of one shape, frames change hands with no wait.
    if (table.TakeOver(*victim.frame, space, slots.sizes[slots.next]))
      slots.GiveNext(space, *victim.frame);
  }
  return true;
}

// What is free lies in pieces. Loading the model anew joins all but the ends of chunks.
Obstacle MakeSlotsFit(PageTable& table, AddressSpace& space) {
  const auto [stranded, joinable] = table.store().StrandedBytes();
  const bool repays = space.planner.keeps_residents()
                          ? joinable > space.share / 16
                          : stranded > space.plan().streamed_bytes / 100;
  if (repays && space.placement != SlotPlacing::kAnew) {
    table.pool().RetireUnpinned(&space);
    space.placement = SlotPlacing::kAnew;
    return PlaceSlots(table, space);
  }
  if (space.planner.DoWithout(stranded)) return space.UpdatePlan();
  space.placement = SlotPlacing::kDone;
  return {};
}

}  // namespace

Obstacle PlaceSlots(PageTable& table, AddressSpace& space) {
  if (table.store().keeps_addresses()) space.placement = SlotPlacing::kDone;
  if (space.placement == SlotPlacing::kDone || space.planner.is_stale()) return {};
  EmptySlots slots(space);
  if (!ClearRoom(table, space, slots)) return {};
  // The first places to come free need not be the best.
  Obstacle obstacle = table.pool().Reap();
  if (table.HasRoom(slots.bytes)) obstacle = {};
  while (slots.next < slots.ids.size() && !obstacle) {
    const std::span sizes = std::span(slots.sizes).subspan(slots.next);
    PageTable::Choice choice = table.NewFrame(space.pages.front(), sizes, Standing::kOwnCache);
    obstacle = std::move(choice.obstacle);
    if (choice.frame != nullptr) {
      slots.GiveNext(space, *choice.frame);
    } else {
      ++slots.next;
    }
  }
  if (obstacle) return obstacle;
  if (slots.bytes > 0) return table.pinned_bytes() > 0 ? Obstacle{} : MakeSlotsFit(table, space);
  space.placement = SlotPlacing::kDone;
  return {};
}

}  // namespace libpager
