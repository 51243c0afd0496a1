// The program's own virtual memory. A handle that it gets stands for a block, whose slices may move
// under its mapping.
#include <algorithm>

#include "libpager/preload/handlers.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

void DestroyIfUnused(Block& block) {
  if (block.references == 0 && block.mappings.empty()) block.card->Destroy(block);
}

auto MappingAt(Block& block, Address address) {
  return std::ranges::find(block.mappings, address, &Block::Mapping::address);
}

// Ours that start in the range. Throws if it cuts one, or touches an allocation.
std::vector<AddressMap::Place> MappingsIn(const AddressMap& addresses, Address begin, Bytes bytes) {
  std::vector<AddressMap::Place> places = addresses.In(begin, bytes);
  for (const auto [base, block] : places) {
    if (!block->handle || base < begin || base + block->bytes - begin > bytes)
      throw Refusal{kInvalidValue};
  }
  return places;
}

}  // namespace

Result OnCreateHandle(Shim& shim, Runtime& runtime, Call& call) {
  auto* const handle = call.At<MemoryHandle*>(0);
  const auto bytes = call.At<size_t>(1);
  const auto* properties = call.At<const AllocationProperties*>(2);
  int device = 0;
  if (handle == nullptr || properties == nullptr || properties->location.type != kLocationDevice ||
      properties->type != kAllocationPinned || call.At<uint64_t>(3) != 0 ||
      runtime.driver().cuDeviceGet(&device, properties->location.id).result != kSuccess) {
    return call.Forward();
  }
  const auto contexts = shim.KeepContexts();
  const Discreet discreet(runtime);
  Card& card = shim.CardOf(runtime, device);
  shim.WithRoom(card, bytes, [&] { *handle = *card.CreateHandle(bytes, *properties).handle; });
  shim.report.Caught(Route::kVirtual);
  return kSuccess;
}

Result OnReleaseHandle(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  Block* block = shim.FindHandle(call.At<MemoryHandle>(0));
  if (block == nullptr) return call.Forward();
  if (block->references == 0) return kInvalidValue;
  --block->references;
  DestroyIfUnused(*block);
  return kSuccess;
}

Result OnRetainHandle(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  Block* block = shim.addresses.At(call.At<Address>(1)).block;
  if (block == nullptr || call.At<void*>(0) == nullptr) return call.Forward();
  if (!block->handle) return kInvalidValue;
  ++block->references;
  *call.At<MemoryHandle*>(0) = *block->handle;
  return kSuccess;
}

Result OnDescribeHandle(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  const Block* block = shim.FindHandle(call.At<MemoryHandle>(1));
  if (block == nullptr || call.At<void*>(0) == nullptr) return call.Forward();
  *call.At<AllocationProperties*>(0) = block->properties;
  return kSuccess;
}

Result OnMap(Shim& shim, Runtime& runtime, Call& call) {
  const auto address = call.At<Address>(0);
  const Lock lock(shim.mutex);
  Block* block = shim.FindHandle(call.At<MemoryHandle>(3));
  if (block == nullptr) return call.Forward();
  if (call.At<size_t>(1) > block->bytes || call.At<uint64_t>(4) != 0) return kInvalidValue;
  if (call.At<size_t>(1) < block->bytes || call.At<size_t>(2) != 0) return kNotSupported;
  const gpu::Driver& driver = runtime.driver();
  for (const Slice& slice : block->slices) {
    const Result error =
        driver.cuMemMap(address + slice.offset, slice.bytes, 0, slice.memory(), 0).result;
    if (error == kSuccess) continue;
    for (const Slice* earlier = block->slices.data(); earlier != &slice; ++earlier) {
      driver.cuMemUnmap(address + earlier->offset, earlier->bytes);
    }
    return error;
  }
  block->mappings.push_back({address});
  shim.addresses.Add(address, *block);
  return kSuccess;
}

Result OnUnmap(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  const auto places = MappingsIn(shim.addresses, call.At<Address>(0), call.At<size_t>(1));
  if (places.empty()) return call.Forward();
  // The range may hold mappings that are not ours. ROCm needs one unmap for each of ours.
  const MemoryCalls& calls = places[0].block->card->placement().calls();
  Address reached = call.At<Address>(0);
  const auto unmap_foreign = [&](Address end) {
    if (end > reached) Require(runtime.driver().cuMemUnmap(reached, end - reached));
  };
  for (const auto [base, block] : places) {
    unmap_foreign(base);
    for (const Slice& slice : block->slices) calls.Unmap(base + slice.offset, slice.bytes);
    reached = base + block->bytes;
    shim.addresses.Remove(base);
    block->mappings.erase(MappingAt(*block, base));
    DestroyIfUnused(*block);
  }
  unmap_foreign(call.At<Address>(0) + call.At<size_t>(1));
  return kSuccess;
}

Result OnSetAccess(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  const auto places = MappingsIn(shim.addresses, call.At<Address>(0), call.At<size_t>(1));
  Require(call.Forward());
  for (const auto [base, block] : places) {
    Block::Mapping& mapping = *MappingAt(*block, base);
    for (const auto& [location, flags] :
         std::span(call.At<const AccessDescription*>(2), call.At<size_t>(3))) {
      if (location.type == kLocationDevice && location.id == block->card->ordinal()) {
        mapping.is_writable = flags == kAccessReadWrite;
      } else if (flags != 0) {
        mapping.is_shared = true;
      }
    }
  }
  return kSuccess;
}

}  // namespace libpager::preload
