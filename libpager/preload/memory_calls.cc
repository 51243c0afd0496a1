#include "libpager/preload/memory_calls.h"

namespace libpager::preload {

using gpu::Insist;

Address MemoryCalls::Reserve(Bytes bytes) const {
  Pointer address = 0;
  Require(driver_.cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

void MemoryCalls::Unreserve(Address address, Bytes bytes) const noexcept {
  Insist([&] { return driver_.cuMemAddressFree(address, bytes); });
}

std::optional<MemoryHandle> MemoryCalls::Create(Bytes bytes,
                                                const AllocationProperties& properties) const {
  MemoryHandle memory = 0;
  const Result result = driver_.cuMemCreate(&memory, bytes, &properties, 0).result;
  if (result == kOutOfMemory) return {};
  Require(result);
  return memory;
}

void MemoryCalls::Release(MemoryHandle memory) const noexcept {
  Insist([&] { return driver_.cuMemRelease(memory); });
}

void MemoryCalls::Map(Address address, Bytes bytes, MemoryHandle memory) const {
  Require(Insist([&] { return driver_.cuMemMap(address, bytes, 0, memory, 0); }).result);
  const AccessDescription access{{kLocationDevice, device_}, kAccessReadWrite};
  const Result result =
      Insist([&] { return driver_.cuMemSetAccess(address, bytes, &access, 1); }).result;
  if (result != kSuccess) Unmap(address, bytes);
  Require(result);
}

// A lost device runs nothing more, so whatever the driver answers, the mapping is done with.
void MemoryCalls::Unmap(Address address, Bytes bytes) const {
  const Result result = Insist([&] { return driver_.cuMemUnmap(address, bytes); }).result;
  if (!gpu::IsSticky(result)) Require(result);
}

// Drivers before CUDA 13 know host memory only by its NUMA node.
HostCopy MemoryCalls::CreateOnHost(Bytes bytes) {
  if (!pinning_.Take(bytes)) throw Refusal{kOutOfMemory};
  HostCopy copy;
  Result result = kNotSupported;
  for (const int location : {kLocationHostNode, kLocationHost}) {
    if (host_location_.value_or(location) != location) continue;
    const AllocationProperties properties{.type = kAllocationPinned, .location = {location, 0}};
    result = driver_.cuMemCreate(&copy.memory, bytes, &properties, 0).result;
    if (result != kSuccess) continue;
    host_location_ = location;
    return copy;
  }
  pinning_.GiveBack(bytes);
  throw Refusal{result};
}

void MemoryCalls::ReleaseOnHost(HostCopy& copy, Bytes bytes) const noexcept {
  if (copy.is_at_shadow) Insist([&] { return driver_.cuMemUnmap(copy.shadow, bytes); });
  Release(copy.memory);
  if (copy.shadow != 0) Unreserve(copy.shadow, bytes);
  pinning_.GiveBack(bytes);
}

Address MemoryCalls::ShowAtShadow(HostCopy& copy, Bytes bytes) const {
  if (copy.shadow == 0) copy.shadow = Reserve(bytes);
  if (!copy.is_at_shadow) Map(copy.shadow, bytes, copy.memory);
  copy.is_at_shadow = true;
  return copy.shadow;
}

void MemoryCalls::HideFromShadow(HostCopy& copy, Bytes bytes) const {
  if (copy.is_at_shadow) Unmap(copy.shadow, bytes);
  copy.is_at_shadow = false;
}

}  // namespace libpager::preload
