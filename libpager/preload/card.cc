#include "libpager/preload/card.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "libpager/preload/pool.h"

namespace libpager::preload {
namespace {

using Kind = Block::Kind;

constexpr Bytes kLargestAllocation = Bytes{1} << 52;

}  // namespace

Card::Card(Shared& shared, const Runtime& runtime, int ordinal, Grant& grant)
    : shared_(shared),
      runtime_(runtime),
      ordinal_(ordinal),
      grant_(grant),
      placement_(shared, runtime, ordinal, grant),
      learner_(shared, runtime, placement_) {}

std::unique_ptr<Block> Card::NewBlock(Kind kind, Bytes bytes) {
  // Or a program that probes for the limit would first fill the host's memory.
  if (bytes > std::min(kLargestAllocation, placement_.capacity() + shared_.pinning.limit()))
    throw Refusal{kOutOfMemory};
  return std::make_unique<Block>(Block{
      .card = this,
      .kind = kind,
      .bytes = bytes,
      .properties = placement_.calls().DeviceProperties(),
      .owner = Owner{ordinal_, runtime_.CurrentContext(), runtime_.CreatedContext() == nullptr}});
}

Block& Card::Keep(std::unique_ptr<Block> block, std::optional<Address> address) {
  if (address) {
    block->mappings = {{.address = *address, .is_writable = true}};
    shared_.addresses.Add(*address, *block);
  }
  grant_.AddAllocated(block->bytes);
  return *(blocks_[block.get()] = std::move(block));
}

bool Card::Charge(Bytes bytes) {
  placement_.MakeRoom(bytes, Placement::Victims::kAny);
  return grant_.Charge(bytes);
}

// The driver packs small allocations together, which slices could not.
Block& Card::Allocate(Bytes bytes) {
  if (placement_.can_move() && bytes > placement_.granularity()) return AllocateSliced(bytes);
  const gpu::Driver& driver = runtime_.driver();
  try {
    return AllocateNative(
        bytes, [&](Pointer& address) { return driver.cuMemAlloc(&address, bytes).result; },
        [&](Pointer address) { driver.cuMemFree(address); });
  } catch (const Refusal& refusal) {
    if (refusal.result != kOutOfMemory || !placement_.may_spill()) throw;
  }
  return placement_.can_move() ? AllocateSliced(bytes) : AllocatePinned(bytes);
}

Block& Card::AllocateForPool(Bytes bytes) {
  Block& block = runtime_.vendor() == Vendor::kCuda ? AllocateOutlasting(bytes) : Allocate(bytes);
  block.pool = pool;
  NoteStreamOrdered(block);
  return block;
}

// Virtual memory belongs to no context. Pinned memory must, so it goes in the one that can be kept.
Block& Card::AllocateOutlasting(Bytes bytes) {
  if (placement_.has_virtual_memory()) {
    try {
      return AllocateSliced(bytes);
    } catch (const Refusal& refusal) {
      if (refusal.result != kOutOfMemory || placement_.can_move()) throw;
    }
  }
  Require(placement_.may_spill() ? kSuccess : kOutOfMemory);
  Block* block = nullptr;
  Require(runtime_.WithinPrimary(ordinal_, [&] {
    block = &AllocatePinned(bytes);
    return kSuccess;
  }));
  return *block;
}

// HIP's pools end when their device is reset.
void Card::NoteStreamOrdered(Block& block) const {
  if (runtime_.vendor() == Vendor::kCuda) block.owner.reset();
}

Block& Card::AllocateSliced(Bytes bytes) {
  std::unique_ptr<Block> block = NewBlock(Kind::kSliced, bytes);
  block->is_fixed = !placement_.can_move();
  block->asked_bytes = bytes;
  block->bytes = RoundUp(bytes, placement_.granularity());
  Bytes slice_bytes = block->is_fixed ? block->bytes : placement_.slice_bytes();
  if (placement_.needs_equal_slices()) {
    const uint64_t count = DivideUp(bytes, slice_bytes);
    slice_bytes = RoundUp(DivideUp(bytes, count), placement_.granularity());
    block->bytes = RoundUp(bytes, slice_bytes);
  }
  const MemoryCalls& calls = placement_.calls();
  const Address address = calls.Reserve(block->bytes);
  const absl::Cleanup unreserve = [&] {
    if (block != nullptr) calls.Unreserve(address, block->bytes);
  };
  placement_.Fill(*block, slice_bytes);
  size_t mapped = 0;
  try {
    for (const Slice& slice : block->slices) {
      calls.Map(address + slice.offset, slice.bytes, slice.memory());
      ++mapped;
    }
  } catch (const Refusal&) {
    for (const Slice& slice : std::span(block->slices).first(mapped))
      calls.Unmap(address + slice.offset, slice.bytes);
    placement_.Empty(*block);
    throw;
  }
  return Keep(std::move(block), address);
}

Block& Card::AllocatePinned(Bytes bytes) {
  std::unique_ptr<Block> block = NewBlock(Kind::kPinned, bytes);
  block->asked_bytes = bytes;
  const gpu::Driver& driver = runtime_.driver();
  Require(shared_.pinning.Take(bytes) ? kSuccess : kOutOfMemory);
  absl::Cleanup undo = [&] {
    if (block->pinned != nullptr) driver.cuMemFreeHost(block->pinned);
    shared_.pinning.GiveBack(bytes);
  };
  Require(driver.cuMemHostAlloc(&block->pinned, bytes, kHostDeviceMap));
  Pointer address = 0;
  Require(driver.cuMemHostGetDevicePointer(&address, block->pinned, 0));
  std::move(undo).Cancel();
  shared_.report.spilled.Add(bytes);
  return Keep(std::move(block), address);
}

// Returns the bytes of the pages that this allocation is the first or the last to touch.
Bytes Card::CountPages(Address address, Bytes bytes, int change) {
  const uint64_t first = address / placement_.granularity();
  const uint64_t last = (address + bytes - 1) / placement_.granularity();
  uint64_t pages = last - first + 1;
  for (const uint64_t page : std::set{first, last}) {
    const int before = std::exchange(shared_pages_[page], shared_pages_[page] + change);
    if (std::min(before, before + change) > 0) --pages;
    if (before + change == 0) shared_pages_.erase(page);
  }
  return pages * placement_.granularity();
}

// Whether the last part needs a page of its own shows only in the address.
Block& Card::AllocateNative(Bytes bytes, const NativeCall& allocate,
                            const std::function<void(Pointer)>& undo) {
  std::unique_ptr<Block> block = NewBlock(Kind::kNative, bytes);
  const Bytes certain = RoundDown(bytes, placement_.granularity());
  placement_.MakeRoom(RoundUp(bytes, placement_.granularity()), Placement::Victims::kAny);
  Require(grant_.Charge(certain) ? kSuccess : kOutOfMemory);
  absl::Cleanup refund = [&] { grant_.Refund(certain); };
  Pointer address = 0;
  Require(allocate(address));
  const Bytes taken = CountPages(address, bytes, 1);
  if (taken > certain && !grant_.Charge(taken - certain)) {
    CountPages(address, bytes, -1);
    undo(address);
    throw Refusal{kOutOfMemory};
  }
  std::move(refund).Cancel();
  if (taken < certain) grant_.Refund(certain - taken);
  return Keep(std::move(block), address);
}

// The driver keeps the most that graphs have needed at once.
Block& Card::AllocateInGraph(Bytes bytes, const NativeCall& allocate) {
  std::unique_ptr<Block> block = NewBlock(Kind::kGraph, bytes);
  NoteStreamOrdered(*block);
  const Bytes needed = RoundUp(graph_bytes_ + bytes, placement_.granularity());
  const Bytes more = Less(needed, graph_charge_);
  // Nothing can move during a capture, so where slices can make up for it later, it is let in.
  if (!Charge(more)) {
    Require(placement_.can_move() && needed <= placement_.capacity() ? kSuccess : kOutOfMemory);
    grant_.Overdraw(more);
  }
  graph_charge_ += more;
  Pointer address = 0;
  Require(allocate(address));
  graph_bytes_ += bytes;
  if (Block* earlier = shared_.addresses.At(address).block) {  // Its graph freed it unseen.
    shared_.addresses.Remove(earlier->mappings[0].address);
    earlier->card->Destroy(*earlier);
  }
  return Keep(std::move(block), address);
}

void Card::TrimGraphMemory() {
  const Bytes needed = RoundUp(graph_bytes_, placement_.granularity());
  grant_.Refund(std::exchange(graph_charge_, needed) - needed);
}

// A handle that may be exported later is one slice, so that there is one frame to export.
Block& Card::CreateHandle(Bytes bytes, const AllocationProperties& properties) {
  Require(bytes > 0 ? kSuccess : kInvalidValue);
  std::unique_ptr<Block> block = NewBlock(Kind::kSliced, bytes);
  block->properties = properties;
  block->owner.reset();
  // Flags ask for what host memory cannot give, such as access by a network card. On HIP our
  // granularity is the recommended one, and the driver may allow less.
  block->is_fixed =
      !placement_.can_move() || properties.flags != 0 || bytes % placement_.granularity() != 0;
  const bool is_whole =
      block->is_fixed || properties.handle_types != 0 || placement_.needs_equal_slices();
  placement_.Fill(*block, is_whole ? bytes : placement_.slice_bytes());
  block->handle =
      block->is_fixed ? *block->slices[0].frame : reinterpret_cast<MemoryHandle>(block.get());
  block->references = 1;
  shared_.handles[*block->handle] = block.get();
  return Keep(std::move(block), {});
}

std::optional<MemoryHandle> Card::Fix(Block& block) {
  if (block.slices.size() != 1) return {};
  Slice* slice = block.slices.data();
  if (slice->is_spilled() && block.can_move()) {
    placement_.MakeRoom(slice->bytes, Placement::Victims::kAny);
    placement_.Exchange({}, {&slice, 1}, Mover::Stay::kLasting);
  }
  if (slice->frame) block.is_fixed = true;
  return slice->frame;
}

void Card::Destroy(Block& block) noexcept {
  const Address address = block.mappings.empty() ? 0 : block.mappings[0].address;
  switch (block.kind) {
    case Kind::kNative:
      grant_.Refund(CountPages(address, block.bytes, -1));
      break;
    case Kind::kGraph:
      graph_bytes_ -= block.bytes;
      break;
    case Kind::kPinned:
      if (!block.owner) {
        runtime_.WithinPrimary(
            ordinal_, [&] { return runtime_.driver().cuMemFreeHost(block.pinned).result; });
      }
      shared_.pinning.GiveBack(block.bytes);
      shared_.report.spilled.Remove(block.bytes);
      break;
    case Kind::kSliced:
      if (block.handle) shared_.handles.erase(*block.handle);
      for (const Slice& slice : block.slices) {
        if (address == 0) break;
        gpu::Insist(
            [&] { return runtime_.driver().cuMemUnmap(address + slice.offset, slice.bytes); });
      }
      placement_.Empty(block);
      if (address != 0) placement_.calls().Unreserve(address, block.bytes);
  }
  grant_.RemoveAllocated(block.bytes);
  blocks_.erase(&block);
}

bool Card::HasPooled(Kind kind) const {
  return std::ranges::any_of(blocks_, [&](const auto& entry) {
    const Block& block = *entry.second;
    return block.kind == kind && block.pool != nullptr && block.pool->HasAllocationsIn(block);
  });
}

void Card::SharePooled(const AccessDescription& access) {
  for (const auto& [key, block] : blocks_) {
    if (block->pool == nullptr || block->kind != Kind::kSliced) continue;
    Block::Mapping& mapping = block->mappings[0];
    mapping.is_shared = true;
    for (const Slice& slice : block->slices)
      Require(runtime_.driver().cuMemSetAccess(HomeOf(slice), slice.bytes, &access, 1));
  }
}

void Card::DestroyEach(const auto& has_ended) {
  for (auto next = blocks_.begin(); next != blocks_.end();) {
    Block& block = *next++->second;
    if (!has_ended(block)) continue;
    if (std::erase(doomed_, &block) == 0) shared_.addresses.Remove(block.mappings[0].address);
    Destroy(block);
  }
}

// The work of its frees must have finished.
void Card::RetirePool() {
  Pool* const retired = pool.exchange(nullptr);
  if (retired == nullptr) return;
  retired->Retire();
  retired_pools_.push_back(retired);
  DestroyEach([&](const Block& block) {
    return block.pool == retired && !block.owner && !retired->HasAllocationsIn(block);
  });
}

bool Card::DropPinnedPools() {
  if (HasPooled(Kind::kPinned)) return false;
  const bool has_idle = std::ranges::any_of(
      blocks_, [](const auto& entry) { return entry.second->pinned && !entry.second->owner; });
  if (!has_idle) return true;
  runtime_.Synchronize(ordinal_);
  RetirePool();
  return true;
}

void Card::ForgetContext(const Owner& ended) {
  if (placement_.ForgetContext(ended.context)) RetirePool();
  learner_.ForgetKernels();
  DestroyEach([&](const Block& block) { return block.owner && block.owner->EndsWith(ended); });
  TrimGraphMemory();
}

}  // namespace libpager::preload
