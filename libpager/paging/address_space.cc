#include "libpager/paging/address_space.h"

#include <algorithm>

#include "libpager/paging/frame_pool.h"
#include "libpager/plan/packed_plan.h"
#include "libpager/plan/sources.h"

namespace libpager {
namespace {

Bytes NegligibleBytes(const Layout& layout) {
  return layout.bytes() / std::max(layout.page_count(), 1U) / 4;
}

}  // namespace

AddressSpace::AddressSpace(std::shared_ptr<const Planner::Model> model, SourceStack& source,
                           StreamRunner& runner, FrameStore& store)
    : manifest(*model->manifest),
      layout(model->layout),
      source(source),
      runner(runner),
      pages(layout.page_count()),
      leases(manifest),
      follower(manifest,
               GuessCycle(manifest, [&](TensorId id) { return source.MayReadInPlace(id); }),
               NegligibleBytes(layout)),
      planner(std::move(model), follower, source, store.remaps_ring()),
      cache(manifest, layout),
      range_(store, std::max(layout.bytes(), layout.unit_bytes())) {
  for (PageId id = 0; id < layout.page_count(); ++id) {
    pages[id].space = this;
    pages[id].address = range_.base() != 0 ? range_.base() + layout.Start(id) : 0;
    pages[id].bytes = layout.Size(id);
    pages[id].id = id;
  }
}

Address AddressSpace::AddressOf(TensorId tensor) const {
  if (range_.base() != 0) return range_.base() + layout.Offset(tensor);
  const PageRange range = layout.Pages(manifest.tensors()[tensor].weight);
  if (range.size() == 0 || pages[range.begin].address == 0) return 0;
  return BaseOf(pages[range.begin]) + layout.Offset(tensor);
}

std::vector<Page*> AddressSpace::AllPages() {
  std::vector<Page*> all;
  all.reserve(pages.size() + buffers_.size());
  for (Page& page : pages) all.push_back(&page);
  for (const PackedBufferPtr& buffer : buffers_) all.push_back(buffer.get());
  return all;
}

bool AddressSpace::HasOnlyItsSlots() const {
  return frames_.size() == slots_.size() && std::ranges::count(slots_, nullptr) == 0 &&
         std::ranges::all_of(
             pages, [](const Page& page) { return !page.held || page.frame->slot == page.slot; });
}

const PackedBufferPtr& AddressSpace::BufferOf(PageId page) const {
  static const PackedBufferPtr none;
  if (plan_.buffers.empty() || plan_.packed[page].buffer == PackedPlace::kNoBuffer) return none;
  const Bytes bytes = source.packed().BytesOf(page);
  return bytes > 0 && bytes <= plan_.packed[page].bytes ? buffers_[plan_.packed[page].buffer]
                                                        : none;
}

CachedPages::State AddressSpace::CacheStateOf(PageId page) const {
  const PackedSource& packed = source.packed();
  const bool fits = packed.caches() != nullptr && BufferOf(page) != nullptr &&
                    packed.RoomFor(page) <= plan_.packed[page].bytes;
  return fits ? packed.CacheStateOf(page) : CachedPages::State::kAbsent;
}

bool AddressSpace::StreamsFromCache(PageId page) const {
  return CacheStateOf(page) == CachedPages::State::kChecked && !IsKeptPacked(plan_, page) &&
         source.pinned().Find(page, source.packed().ContentOf(page)) == nullptr;
}

void AddressSpace::Adopt(Frame& frame, SlotId slot) {
  if (frame.owner != this) {
    frames_.push_back(&frame);
    if (frame.owner != nullptr) frame.owner->Disown(frame);
    frame.owner = this;
    device_bytes_ += frame.bytes;
    peak_bytes_ = std::max(peak_bytes_, device_bytes());
  }
  if (slot == kNoSlot) return;
  if (frame.slot != kNoSlot) slots_[frame.slot] = nullptr;
  frame.slot = slot;
  slots_[slot] = &frame;
}

void AddressSpace::Disown(Frame& frame) {
  if (frame.slot != kNoSlot && placement == SlotPlacing::kDone) placement = SlotPlacing::kDue;
  if (frame.slot != kNoSlot) slots_[frame.slot] = nullptr;
  std::erase(frames_, &frame);
  device_bytes_ -= frame.bytes;
  frame.slot = kNoSlot;
  frame.owner = nullptr;
}

void AddressSpace::ClaimForBank(BankClaim claim) {
  bank_claim_ = claim;
  planner.Reserve(claim.least);
}

void AddressSpace::SetBank(PackedBufferPtr bank, FramePool& pool) {
  std::erase_if(buffers_, [](const PackedBufferPtr& earlier) {
    return earlier->bank && earlier->frame == nullptr && earlier.use_count() == 1;
  });
  if (bank != nullptr) {
    bank->space = this;
    bank->packed_slots.resize(1);
    buffers_.push_back(bank);
  }
  if (bank_ != nullptr && bank_->held) pool.Retire(*bank_->frame);
  bank_ = std::move(bank);
}

Obstacle AddressSpace::FollowNewPlan() {
  std::optional<Plan> plan = planner.TakePlan();
  if (!plan) return planner.Start(pages, plan_);
  Follow(std::move(*plan));
  return {};
}

// One that is laid out as before keeps its bytes. Any other lives on while a frame or a graph has
// it.
void AddressSpace::ReplaceBuffers(const Plan& plan) {
  std::vector<PackedBufferPtr> buffers;
  for (const PackedBuffer& wanted : plan.buffers) {
    if (const size_t at = buffers.size();
        at < plan_.buffers.size() && plan_.buffers[at] == wanted) {
      buffers.push_back(std::move(buffers_[at]));
      continue;
    }
    Page& buffer = *buffers.emplace_back(std::make_shared<PackedBufferPage>());
    buffer.space = this;
    buffer.bytes = wanted.bytes;
    buffer.packed_slots.resize(wanted.packed_slots.size());
  }
  for (const PackedBufferPtr& earlier : buffers_) {
    if (earlier != nullptr && (earlier->frame != nullptr || earlier.use_count() > 1))
      buffers.push_back(earlier);
  }
  buffers_ = std::move(buffers);
}

void AddressSpace::Follow(Plan plan) {
  std::vector<Frame*> slots(plan.slot_count);
  ReplaceBuffers(plan);
  // Its first step is one that visits nearly every page.
  const bool is_late = cache.pins() - pins_at_step_end > follower.step_length() / 8;
  if (!IsRefitOf(plan, plan_)) steps_before_plan_ = steps_ + (is_late ? 1 : 0);
  if (plan.slots != plan_.slots) steps_before_slots_ = steps_before_plan_;
  slots_ = std::move(slots);
  plan_ = std::move(plan);
  ++plans_made_;
  placement = SlotPlacing::kDue;

  for (Frame* frame : frames_) frame->slot = kNoSlot;
  for (Page& page : pages) page.slot = plan_.slots[page.id];
  for (size_t next = 0; next < buffers_.size(); ++next) {
    Page& buffer = *buffers_[next];
    buffer.slot = next < plan_.buffers.size() ? plan_.SlotOfBuffer(next) : kNoSlot;
    if (buffer.held) Adopt(*buffer.frame, buffer.slot);
  }
  // Resident pages keep their bytes. The ring then keeps what mappings it can.
  for (const bool resident : {true, false}) {
    for (const Page& page : pages) {
      const SlotId slot = page.slot;
      Frame* frame = page.frame;
      if (slot == kNoSlot || slots_[slot] != nullptr || frame == nullptr || frame->owner != this ||
          frame->slot != kNoSlot || frame->bytes != plan_.slot_bytes[slot]) {
        continue;
      }
      const bool fits =
          resident ? slot >= plan_.ring_slots && page.held
                   : slot < plan_.ring_slots && !frame->shared && (page.held || !frame->pinned());
      if (fits) Adopt(*frame, slot);
    }
  }
  const auto uses = static_cast<int64_t>(follower.cycle().size());
  next_fill_ = 0;
  fill_step_start_ = uses == 0 ? 0 : follower.position() / uses * uses;
}

const Fill* AddressSpace::DueFill() {
  if (plan_.fills.empty() || planner.is_stale()) return nullptr;
  const auto uses = static_cast<int64_t>(follower.cycle().size());
  for (;; FinishFill()) {
    const Fill& fill = plan_.fills[next_fill_];
    const int64_t next_use = follower.position() - fill_step_start_;
    if (fill.last_use < next_use) continue;  // Too late for this step.
    if (fill.after >= next_use || fill.first_use >= next_use + uses) return nullptr;
    if (!pages[fill.page].held) return &fill;
  }
}

void AddressSpace::FinishFill() {
  if (++next_fill_ < plan_.fills.size()) return;
  next_fill_ = 0;
  fill_step_start_ += static_cast<int64_t>(follower.cycle().size());
}

void AddressSpace::EndStep() {
  ++steps_;
  uploaded_in_last_step_ = counters.uploaded_bytes - uploaded_at_step_end_;
  uploaded_at_step_end_ = counters.uploaded_bytes;
  planner.EndStep(counters.mapping_calls, uploaded_in_last_step_);
  if (graph_bytes.empty()) planner.PlanForGraphs(false);
}

Counters AddressSpace::TotalCounters() const {
  Counters all = counters;
  all.staged_bytes = runner.staged_bytes();
  all.disk_bytes = source.copies().disk_bytes();
  return all;
}

void AddressSpace::AddTo(pager_stats& stats) const {
  TotalCounters().AddTo(stats);
  stats.model_bytes += manifest.bytes();
  stats.device_bytes += device_bytes();
  stats.peak_device_bytes += peak_bytes_;
  for (const Page& page : pages) {
    if (!page.held) continue;
    stats.loaded_bytes += layout.Payload(page.id);
    for (size_t i = 0; i < page.missing.size(); ++i) {
      const Segment& segment = layout.Segments(page.id)[i];
      if (page.missing[i] && !segment.is_padding) stats.loaded_bytes -= segment.bytes;
    }
  }
  stats.resident_bytes += plan_.resident_bytes;
  stats.packed_bytes += plan_.buffer_bytes;
  stats.ring_bytes += plan_.ring_bytes;
  stats.streamed_bytes_per_step +=
      plan_.fills.empty() ? uploaded_in_last_step_ : plan_.streamed_bytes;
  for (PageId page = 0; page < plan_.packed.size(); ++page) {
    const Bytes packed = plan_.packed[page].streamed_bytes;
    if (packed > 0 && !source.packed().HasCopy(page) && !StreamsFromCache(page))
      stats.streamed_bytes_per_step += layout.Payload(page) - packed;
  }
  stats.pinned_host_bytes += source.copies().locked_bytes() + source.pinned().bytes();
  if (const TableCopies* tables = source.tables())
    stats.pinned_host_bytes += tables->pinned_bytes();
  stats.overlay_bytes += source.overlays().bytes_in_ram();
  stats.spilled_bytes += source.overlays().spilled_bytes();
  stats.leases += leases.count();
}

}  // namespace libpager
