#pragma once

#include <list>

#include "libpager/memory/frame_store.h"
#include "libpager/paging/demand_cache.h"
#include "libpager/paging/lease_table.h"
#include "libpager/paging/planner.h"
#include "libpager/plan/steady_share.h"
#include "libpager/transfer/stream_runner.h"

namespace libpager {

class Capture;
class FramePool;

struct Counters {
  Bytes uploaded_bytes = 0;
  Bytes staged_bytes = 0;
  Bytes disk_bytes = 0;
  Bytes decoded_bytes = 0;
  uint64_t demand_fills = 0;
  uint64_t mapping_calls = 0;
  uint64_t host_waits = 0;

  // To other Counters, or to a pager_stats.
  template <typename Totals>
  void AddTo(Totals& totals) const {
    totals.uploaded_bytes += uploaded_bytes;
    totals.staged_bytes += staged_bytes;
    totals.disk_bytes += disk_bytes;
    totals.decoded_bytes += decoded_bytes;
    totals.demand_fills += demand_fills;
    totals.mapping_calls += mapping_calls;
    totals.host_waits += host_waits;
  }
};

// Of a plan's empty slots: yet to be tried, being tried in emptied memory, or not needed.
enum class SlotPlacing { kDue, kAnew, kDone };

// One vbar's part of the page table: its pages, its frames, and the plan that they follow. The
// pager's lock guards all of it.
class AddressSpace {
 public:
  // The host tier's notes on what a step reads from disk.
  struct DiskPlan {
    using Basis = std::tuple<uint64_t, uint64_t, uint64_t, bool>;

    Basis basis;
    std::vector<size_t> fills;  // Their places in the plan.
    std::vector<PageId> ahead;  // The pages of the next few.
  };

  AddressSpace(std::shared_ptr<const Planner::Model> model, SourceStack& source,
               StreamRunner& runner, FrameStore& store);
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  // What offsets in the vbar count from, within this page. It must have an address.
  Address BaseOf(const Page& page) const { return page.address - layout.Start(page.id); }
  // 0 if the tensor has none, in a store that does not keep addresses.
  Address AddressOf(TensorId tensor) const;
  // For a page that has an address, and is decoded from `packed`.
  Request PackedRequest(PageId page, Address packed, bool is_there) const {
    return {
        .page = page, .base = BaseOf(pages[page]), .packed = packed, .is_packed_there = is_there};
  }
  Page& PageOf(const Segment& segment) { return pages[layout.PageAt(segment.vbar_offset)]; }
  std::span<Page> In(PageRange range) { return {pages.data() + range.begin, range.size()}; }
  // With the packed buffers, also those of earlier plans.
  std::vector<Page*> AllPages();

  Bytes device_bytes() const { return device_bytes_; }
  const std::vector<Frame*>& frames() const { return frames_; }
  // The frame in a slot, or null.
  Frame* InSlot(SlotId slot) const { return slot == kNoSlot ? nullptr : slots_[slot]; }
  void Adopt(Frame& frame, SlotId slot);
  void Disown(Frame& frame);

  // What its expert cache adds to the least that it can run in, and all that it could then use.
  struct BankClaim {
    Bytes least = 0;
    Bytes most = 0;
  };
  void ClaimForBank(BankClaim claim);
  Bytes least_bytes() const { return layout.minimum_budget() + bank_claim_.least; }
  Bytes most_bytes() const {
    return std::max(layout.bytes() + bank_claim_.least, bank_claim_.most);
  }
  const PackedBufferPtr& bank() const { return bank_; }
  // No lease may hold the present one. Either may be null.
  void SetBank(PackedBufferPtr bank, FramePool& pool);
  // What is pinned of it, and could be done without at the next pin.
  Bytes SpareBankBytes() const {
    return bank_ != nullptr && bank_->pins > 0 ? Less(bank_->bytes, bank_claim_.least) : 0;
  }

  const Plan& plan() const { return plan_; }
  uint64_t plans_made() const { return plans_made_; }
  // Follows a new plan if this one is stale, keeping in place what is on the device already. Until
  // that is made, making it is the obstacle.
  Obstacle UpdatePlan() { return planner.is_stale() ? FollowNewPlan() : Obstacle{}; }
  bool has_room_for_all() const { return planner.units() == layout.UnitsIn(layout.bytes()); }
  // Whether it remains on the device once it is there. Outside the plan, only if all pages do.
  bool Stays(const Page& page) const {
    return page.slot == kNoSlot ? has_room_for_all() : page.slot >= plan_.ring_slots;
  }
  bool Streams(const Page& page) const { return page.slot < plan_.ring_slots; }
  // Whether every slot has its frame, there is no other, and each page that is held is in its own.
  bool HasOnlyItsSlots() const;
  // That which the plan decodes the page from. Null if it is to be filled raw.
  const PackedBufferPtr& BufferOf(PageId page) const;
  // Of the page in the model's caches. Absent unless its packed slot can take that form.
  CachedPages::State CacheStateOf(PageId page) const;
  // Whether every step is to bring its packed form from there.
  bool StreamsFromCache(PageId page) const;

  // The plan's next fill of a page that is not held, if its slot's earlier page has had its turn.
  // It stays the next until FinishFill.
  const Fill* DueFill();
  void FinishFill();
  size_t next_fill() const { return next_fill_; }

  void EndStep();
  uint64_t steps_under_plan() const { return Less(steps_, steps_before_plan_); }
  // A plan with new buffers may have kept the ring and the residents.
  uint64_t steps_under_slots() const { return Less(steps_, steps_before_slots_); }
  uint64_t steps() const { return steps_; }
  Counters TotalCounters() const;
  void AddTo(pager_stats& stats) const;

  const Manifest& manifest;
  const Layout& layout;
  SourceStack& source;
  StreamRunner& runner;

  std::vector<Page> pages;
  LeaseTable leases;
  FenceSet reads_in_place;     // The caller's work that reads the sources themselves.
  FenceSet table_write_backs;  // Into the copies that such work reads.
  Follower follower;
  Planner planner;
  DemandCache cache;
  std::optional<size_t> next_to_load;  // Among the plan's fills, from a load until a pin.
  SlotPlacing placement = SlotPlacing::kDue;
  DiskPlan disk;
  bool wants_keeping = false;  // In this step, some pages may be filled the slow way.
  bool pins_pages = false;     // The budget allows for the driver's tables of its pinned copies.
  bool has_expert_cache = false;
  Counters counters;

  std::list<Bytes> graph_bytes;  // The memory that each of its graphs needs.
  Capture* capture = nullptr;    // While a capture scope is open.

  // Its standing with the scheduler.
  int32_t priority = 0;
  Bytes share = 0;  // Nothing while it is idle.
  SteadyShare steady_share;
  bool active = false;
  bool unused = true;     // Until its first pin.
  bool unloaded = false;  // Until its next pin.
  std::optional<uint64_t> last_round;
  uint64_t steps_in_a_row = 0;  // Since it last pinned after another vbar.
  uint64_t pins_at_step_end = 0;

 private:
  Obstacle FollowNewPlan();
  void Follow(Plan plan);
  void ReplaceBuffers(const Plan& plan);

  const AddressRange range_;
  std::vector<Frame*> frames_;
  Bytes device_bytes_ = 0;
  Bytes peak_bytes_ = 0;
  Plan plan_;
  uint64_t plans_made_ = 0;
  std::vector<Frame*> slots_;
  std::vector<PackedBufferPtr> buffers_;  // The plan's come first.
  PackedBufferPtr bank_;                  // It is among those too.
  BankClaim bank_claim_;
  size_t next_fill_ = 0;
  int64_t fill_step_start_ = 0;  // The follower's position at the start of that fill's step.
  uint64_t steps_ = 0;
  uint64_t steps_before_plan_ = 0;
  uint64_t steps_before_slots_ = 0;
  Bytes uploaded_at_step_end_ = 0;
  Bytes uploaded_in_last_step_ = 0;
};

}  // namespace libpager
