// Questions about memory, whose answers must show the grant and hide what has spilled.
#include <cstring>

#include "libpager/device/hip_abi.h"
#include "libpager/preload/handlers.h"
#include "libpager/preload/pool.h"

namespace libpager::preload {
namespace {

constexpr unsigned kMemoryTypeDevice = 2;
constexpr size_t kNvmlUuidBytes = 96;

template <typename Value>
void Answer(void* to, Value value) {
  if (to != nullptr) std::memcpy(to, static_cast<const void*>(&value), sizeof value);
}

Result LimitTotal(Shim& shim, const Runtime& runtime, int device, size_t& total) {
  total = std::min<Bytes>(total, shim.GrantOf(runtime, device).budget());
  return kSuccess;
}

// The driver's answer is right for the driver's own memory.
const Block* OursAt(const AddressMap::Place& place) {
  return place.block != nullptr && !place.block->is_drivers() ? place.block : nullptr;
}

// HIP 5 numbers the kinds of memory from 0.
unsigned DeviceMemoryType(const Runtime& runtime) {
  int version = 0;
  if (runtime.vendor() != Vendor::kHip) return kMemoryTypeDevice;
  runtime.driver().cuDriverGetVersion(&version);
  return hip::MemoryTypeHost(version) + 1;
}

void Correct(const Runtime& runtime, const AddressMap::Place& place, int attribute, void* value) {
  const Block* block = OursAt(place);
  if (block == nullptr) return;
  if (attribute == kPointerMemoryType) Answer(value, DeviceMemoryType(runtime));
  if (attribute == kPointerDevice) Answer(value, block->card->ordinal());
  if (block->handle) return;
  if (attribute == kPointerContext && block->owner && block->owner->context != nullptr)
    Answer(value, block->owner->context);
  if (attribute == kPointerRangeStart) Answer(value, place.base);
  if (attribute == kPointerRangeSize) Answer<size_t>(value, block->asked_bytes);
}

template <typename Memory>
Result LimitNvml(const Call& call) {
  const Result result = call.Forward();
  Shim* shim = Shim::Start();
  if (result != kSuccess || shim == nullptr || shim->settings.budget.empty()) return result;
  Result (*const get_uuid)(void*, char*, unsigned) =
      VendorFunction{Vendor::kNvml, "nvmlDeviceGetUUID"};
  std::array<char, kNvmlUuidBytes> uuid{};
  if (const Result error = get_uuid(call.At<void*>(0), uuid.data(), uuid.size())) return error;
  Memory& memory = *call.At<Memory*>(1);
  Bytes free = memory.free;
  Bytes total = memory.total;
  shim->GrantOf(uuid.data(), total).Limit(free, total);
  memory.total = total;
  memory.free = free;
  memory.used = total - free;
  if constexpr (requires { memory.reserved; }) memory.reserved = 0;
  return kSuccess;
}

}  // namespace

Result OnMemoryInfo(Shim& shim, Runtime& runtime, Call& call) {
  const std::optional<int> device = runtime.CurrentDevice();
  if (!device) return call.Forward();
  // The driver's pools give back what is unused when the program waits for its work.
  Pool::TrimIdle(shim, shim.FindCard(runtime, *device));
  Require(call.Forward());
  if (shim.settings.budget.empty()) return kSuccess;
  size_t total = 0;
  Require(runtime.total_memory(&total, *device));
  Bytes granted_free = 0;
  Bytes granted_total = total;
  shim.GrantOf(runtime, *device).Limit(granted_free, granted_total);
  Answer<size_t>(call.At<void*>(0), granted_free);
  Answer<size_t>(call.At<void*>(1), granted_total);
  return kSuccess;
}

Result OnTotalMemory(Shim& shim, Runtime& runtime, Call& call) {
  Require(call.Forward());
  return LimitTotal(shim, runtime, call.At<int>(1), *call.At<size_t*>(0));
}

// A network card would go on using memory that has moved. So the program is told that there is no
// such access, and the memory that it gets is not made for it.
Result OnDeviceAttribute(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Result result = call.Forward();
  const auto attribute = call.At<int>(1);
  if (result == kSuccess && shim.settings.spills &&
      (attribute == kAttributeRdma || attribute == kAttributeRdmaOfHandles)) {
    *call.At<int*>(0) = 0;
  }
  return result;
}

Result OnHipProperties5(Shim& shim, Runtime& runtime, Call& call) {
  Require(call.Forward());
  return LimitTotal(shim, runtime, call.At<int>(1), call.At<HipDeviceProperties5*>(0)->total);
}

Result OnHipProperties6(Shim& shim, Runtime& runtime, Call& call) {
  Require(call.Forward());
  return LimitTotal(shim, runtime, call.At<int>(1), call.At<HipDeviceProperties6*>(0)->total);
}

Result OnNvmlMemory(Call& call) { return LimitNvml<NvmlMemory>(call); }
Result OnNvmlMemory2(Call& call) { return LimitNvml<NvmlMemory2>(call); }

// Nothing moves while the lock is held, so the driver finds every address mapped.
Result OnAddressRange(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  const AddressMap::Place place = shim.addresses.At(call.At<Address>(2));
  const Block* block = OursAt(place);
  if (block == nullptr) return call.Forward();
  Answer(call.At<void*>(0), place.base);
  Answer<size_t>(call.At<void*>(1), block->handle ? block->bytes : block->asked_bytes);
  return kSuccess;
}

Result OnPointerAttribute(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  if (const Result error = call.Forward()) return error;
  Correct(runtime, shim.addresses.At(call.At<Address>(2)), call.At<int>(1), call.At<void*>(0));
  return kSuccess;
}

Result OnPointerAttributes(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  if (const Result error = call.Forward()) return error;
  const AddressMap::Place place = shim.addresses.At(call.At<Address>(3));
  for (unsigned next = 0; next < call.At<unsigned>(0); ++next) {
    Correct(runtime, place, call.At<int*>(1)[next], call.At<void**>(2)[next]);
  }
  return kSuccess;
}

Result OnHipPointerAttributes(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  if (const Result error = call.Forward()) return error;
  const AddressMap::Place place = shim.addresses.At(call.At<Address>(1));
  auto* const attributes = call.At<HipPointerAttributes*>(0);
  Correct(runtime, place, kPointerMemoryType, &attributes->type);
  Correct(runtime, place, kPointerDevice, &attributes->device);
  return kSuccess;
}

}  // namespace libpager::preload
