// Pinned and registered host memory.
#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

constexpr unsigned kAllocationFlags = 0x7;
constexpr unsigned kRegistrationFlags = 0xf;

void Pin(Driver& driver, const std::shared_ptr<Memory>& memory) {
  driver.pinned_bytes += memory->size();
  driver.addresses.mappings[FromOpaque(memory->host_address())] = {
      .size = memory->size(),
      .memory = memory,
      .context = driver.thread().current(),
      .readers = UINT64_MAX,
      .writers = memory->read_only() ? 0 : UINT64_MAX};
}

// Every device can reach pinned memory, so this waits for them all.
void Unpin(Driver& driver, uint64_t address) {
  const auto memory = driver.RemoveHostMapping(address);
  Clock work = driver.scheduler.issued();
  for (const auto& [handle, context] : driver.contexts) work.Join(context.all_work);
  driver.WaitForDevice(work);
}

}  // namespace

Result cuMemHostAlloc(void** bytes, size_t size, unsigned flags) {
  return Serve(Call::cuMemHostAlloc, [&](Driver& driver) {
    if (bytes == nullptr || (flags & ~kAllocationFlags) != 0) return kInvalidValue;
    if (size == 0) {
      *bytes = nullptr;
      return kSuccess;
    }
    const auto memory =
        driver.AskToPin(size) ? Memory::Pinned(size, driver.random.Next()) : nullptr;
    if (!memory) return kOutOfMemory;
    Pin(driver, memory);
    *bytes = memory->host_address();
    return kSuccess;
  });
}

Result cuMemFreeHost(void* bytes) {
  return Serve(Call::cuMemFreeHost, [&](Driver& driver) {
    if (bytes == nullptr) return kSuccess;
    const auto found = driver.addresses.HostMapping(bytes);
    if (found == driver.addresses.mappings.end() || found->first != FromOpaque(bytes) ||
        found->second.memory->registered()) {
      return kInvalidValue;
    }
    Unpin(driver, found->first);
    return kSuccess;
  });
}

Result cuMemHostRegister(void* bytes, size_t size, unsigned flags) {
  return Serve(Call::cuMemHostRegister, [&](Driver& driver) {
    if (bytes == nullptr || size == 0 || (flags & ~kRegistrationFlags) != 0) return kInvalidValue;
    const bool read_only = (flags & kHostRegisterReadOnly) != 0;
    if (read_only && !driver.config.read_only_registration) return kNotSupported;
    const AddressSpace::Run taken = driver.addresses.Overlapping(FromOpaque(bytes), size);
    if (!taken.empty()) {
      return taken.first->second.memory->registered() ? kAlreadyRegistered : kInvalidValue;
    }
    if (!driver.AskToPin(size)) return kOutOfMemory;
    const auto memory = Memory::Registered(bytes, size, read_only);
    if (!memory) return kInvalidValue;
    Pin(driver, memory);
    return kSuccess;
  });
}

Result cuMemHostUnregister(void* bytes) {
  return Serve(Call::cuMemHostUnregister, [&](Driver& driver) {
    if (bytes == nullptr) return kInvalidValue;
    const auto found = driver.addresses.HostMapping(bytes);
    if (found == driver.addresses.mappings.end()) return kNotRegistered;
    if (found->first != FromOpaque(bytes) || !found->second.memory->registered()) {
      return kInvalidValue;
    }
    Unpin(driver, found->first);
    return kSuccess;
  });
}

Result cuMemHostGetDevicePointer(Pointer* address, void* bytes, unsigned flags) {
  return Serve(Call::cuMemHostGetDevicePointer, [&](Driver& driver) {
    if (address == nullptr || flags != 0 ||
        driver.addresses.HostMapping(bytes) == driver.addresses.mappings.end()) {
      return kInvalidValue;
    }
    *address = FromOpaque(bytes);
    return kSuccess;
  });
}

}  // namespace libpager::sim
