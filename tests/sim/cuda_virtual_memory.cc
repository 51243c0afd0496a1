// Virtual memory, on a device or located on the host.
#include "tests/sim/state.h"
#include "tests/sim/system.h"

namespace libpager::sim {
namespace {

Result Check(const Driver& driver, const Location& location) {
  if (location.type != kLocationDevice) return kInvalidValue;
  return driver.HasDevice(location.id) ? kSuccess : kInvalidDevice;
}

Result Check(const Driver& driver, const AllocationProperties* properties) {
  if (properties == nullptr || properties->type != kAllocationPinned) return kInvalidValue;
  const Location& location = properties->location;
  if (location.type != kLocatedOnHost && location.type != kLocatedOnHostNode) {
    return Check(driver, location);
  }
  const bool exists = location.type == kLocatedOnHost || location.id == 0;  // There is one node.
  return driver.config.host_virtual_memory && exists ? kSuccess : kInvalidValue;
}

bool IsGranular(const Driver& driver, uint64_t value) {
  return value != 0 && value % driver.config.granularity == 0;
}

void SetBit(uint64_t& bits, int bit, bool value) {
  bits = (bits & ~(1ULL << bit)) | uint64_t{value} << bit;
}

bool RefusesAccess(Driver& driver, uint64_t address, uint64_t size) {
  const Bugs& bugs = driver.config.bugs;
  if (size == bugs.refused_access_bytes) return true;
  if (!bugs.refuses_mixed_sizes) return false;
  const auto& [start, reservation] = *Containing(driver.addresses.reservations, address);
  return std::ranges::any_of(driver.addresses.Overlapping(start, reservation.size),
                             [&](const auto& entry) { return entry.second.size != size; });
}

// What a mapping of `memory` shows. An incoherent alias shows other memory.
std::shared_ptr<Memory> Reference(Driver& driver, const std::shared_ptr<Memory>& memory) {
  if (driver.config.bugs.incoherent_aliases && memory->references > 1) {
    return driver.Allocate(memory->device(), memory->size());
  }
  ++memory->references;
  return memory;
}

template <typename Body>
Result WithMemory(Driver& driver, MemoryHandle handle, Body body) {
  const auto found = driver.memory_handles.find(handle);
  if (found != driver.memory_handles.end()) return body(*found->second);
  return driver.ReportStale("memory handle", handle, kInvalidValue);
}

}  // namespace

Result cuMemGetAllocationGranularity(size_t* granularity, const AllocationProperties* properties,
                                     int option) {
  return Serve(Call::cuMemGetAllocationGranularity, [&](Driver& driver) {
    if (granularity == nullptr || option < 0 || option > kGranularityRecommended) {
      return kInvalidValue;
    }
    if (const Result error = Check(driver, properties)) return error;
    *granularity = driver.config.granularity *
                   (option == kGranularityRecommended ? driver.config.recommended_granules : 1);
    return kSuccess;
  });
}

Result cuMemAddressReserve(Pointer* address, size_t size, size_t alignment, Pointer hint,
                           unsigned long long flags) {
  return Serve(Call::cuMemAddressReserve, [&](Driver& driver) {
    if (address == nullptr || !IsGranular(driver, size) || flags != 0 ||
        (alignment & (alignment - 1)) != 0 || hint % driver.config.granularity != 0) {
      return kInvalidValue;
    }
    if (driver.config.bugs.rejects_reservations) return kNotSupported;
    if (!driver.HasAddresses(size)) return kOutOfMemory;
    *address = driver.addresses.Reserve(
        size, std::max<uint64_t>(alignment, driver.config.granularity), hint);
    return kSuccess;
  });
}

Result cuMemAddressFree(Pointer address, size_t size) {
  return Serve(Call::cuMemAddressFree, [&](Driver& driver) {
    const auto found = driver.addresses.reservations.find(address);
    if (found == driver.addresses.reservations.end()) return kInvalidValue;
    const Reservation& reservation = found->second;
    if (reservation.size != size || reservation.context != 0 || reservation.broken)
      return kInvalidValue;
    driver.JudgeFree(Offence::kAddressFreeInUse, "addresses are freed", reservation.users);
    if (!driver.addresses.Overlapping(address, size).empty()) return kInvalidValue;
    driver.addresses.Unreserve(address);
    if (driver.config.bugs.leak == Bugs::Leak::kWhileReserved) {
      for (DeviceUsage& usage : driver.usage) usage.leaked = 0;
    }
    return kSuccess;
  });
}

Result cuMemCreate(MemoryHandle* handle, size_t size, const AllocationProperties* properties,
                   unsigned long long flags) {
  return Serve(Call::cuMemCreate, [&](Driver& driver) {
    if (handle == nullptr || !IsGranular(driver, size) || flags != 0) return kInvalidValue;
    if (const Result error = Check(driver, properties)) return error;
    const Location& location = properties->location;
    auto memory = driver.Allocate(
        location.type == kLocationDevice ? location.id : Memory::kHostLocated, size);
    if (!memory) return location.type == kLocationDevice ? driver.config.full_error : kOutOfMemory;
    *handle = memory->handle = driver.NewHandle();
    memory->properties = *properties;
    driver.memory_handles.emplace(*handle, std::move(memory));
    return kSuccess;
  });
}

Result cuMemRetainAllocationHandle(MemoryHandle* handle, void* address) {
  return Serve(Call::cuMemRetainAllocationHandle, [&](Driver& driver) {
    const auto found = Containing(driver.addresses.mappings, FromOpaque(address));
    if (handle == nullptr || found == driver.addresses.mappings.end()) return kInvalidValue;
    const std::shared_ptr<Memory>& memory = found->second.memory;
    if (memory->handle == 0) return kInvalidValue;
    ++memory->references;
    *handle = memory->handle;
    driver.memory_handles.emplace(*handle, memory);
    return kSuccess;
  });
}

Result cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties,
                                              MemoryHandle handle) {
  return Serve(Call::cuMemGetAllocationPropertiesFromHandle, [&](Driver& driver) {
    if (properties == nullptr) return kInvalidValue;
    return WithMemory(driver, handle, [&](const Memory& memory) {
      *properties = memory.properties;
      return kSuccess;
    });
  });
}

// Each process has its own simulated GPU, so the descriptor holds the bytes as they are now. Work
// that has yet to write them is missed, as the importer of a real one could miss it.
Result cuMemExportToShareableHandle(void* shared, MemoryHandle handle, int type,
                                    unsigned long long flags) {
  return Serve(Call::cuMemExportToShareableHandle, [&](Driver& driver) {
    if (shared == nullptr || type != kShareByDescriptor || flags != 0) return kInvalidValue;
    return WithMemory(driver, handle, [&](Memory& memory) {
      if ((memory.properties.handle_types & type) == 0) return kInvalidValue;
      const auto descriptor = WriteDescriptor(memory.Bytes(0, memory.size()), memory.size());
      if (!descriptor) return kOutOfMemory;
      *static_cast<int*>(shared) = *descriptor;
      return kSuccess;
    });
  });
}

Result cuMemImportFromShareableHandle(MemoryHandle* handle, void* shared, int type) {
  return Serve(Call::cuMemImportFromShareableHandle, [&](Driver& driver) {
    const auto descriptor = static_cast<int>(FromOpaque(shared));
    const uint64_t size = DescriptorSize(descriptor);
    if (handle == nullptr || type != kShareByDescriptor || size == 0) return kInvalidValue;
    if (const Result error = driver.CheckContext()) return error;
    auto memory = driver.Allocate(driver.context().device, size);
    if (!memory) return kOutOfMemory;
    const bool is_read = ReadDescriptor(descriptor, memory->Bytes(0, size), size);
    *handle = memory->handle = driver.NewHandle();
    driver.memory_handles.emplace(*handle, std::move(memory));
    return is_read ? kSuccess : kInvalidValue;
  });
}

Result cuMemRelease(MemoryHandle handle) {
  return Serve(Call::cuMemRelease, [&](Driver& driver) {
    const auto released = driver.memory_handles.extract(handle);
    if (released.empty()) return driver.ReportStale("memory handle", handle, kInvalidValue);
    Memory& memory = *released.mapped();
    const Bugs& bugs = driver.config.bugs;
    for (auto& [start, mapping] : driver.addresses.mappings) {
      if (!bugs.fragile_ranges) break;
      if (mapping.memory.get() == &memory) mapping.reservation->broken = true;
    }
    driver.Release(memory);
    if (bugs.leak != Bugs::Leak::kNone && memory.on_device() &&
        !driver.memory_handles.contains(handle)) {
      driver.usage[memory.device()].leaked += memory.size();
    }
    return kSuccess;
  });
}

Result cuMemMap(Pointer address, size_t size, size_t offset, MemoryHandle handle,
                unsigned long long flags) {
  return Serve(Call::cuMemMap, [&](Driver& driver) {
    if (!IsGranular(driver, address) || !IsGranular(driver, size) || flags != 0) {
      return kInvalidValue;
    }
    const auto memory = driver.memory_handles.find(handle);
    if (memory == driver.memory_handles.end()) {
      return driver.ReportStale("memory handle", handle, kInvalidValue);
    }
    if (size > memory->second->size()) return kInvalidValue;
    if (offset != 0 || size < memory->second->size()) return kNotSupported;

    AddressSpace& addresses = driver.addresses;
    const auto reserved = Containing(addresses.reservations, address);
    if (reserved == addresses.reservations.end() ||
        address + size > reserved->first + reserved->second.size ||
        !addresses.Overlapping(address, size).empty()) {
      return kInvalidValue;
    }
    addresses.mappings[address] = {.size = size,
                                   .memory = Reference(driver, memory->second),
                                   .reservation = &reserved->second,
                                   .loses_next_write = driver.config.bugs.loses_first_write};
    return kSuccess;
  });
}

Result cuMemSetAccess(Pointer address, size_t size, const AccessDescription* rights, size_t count) {
  return Serve(Call::cuMemSetAccess, [&](Driver& driver) {
    const AddressSpace::Run run = driver.addresses.Exactly(address, size);
    if (run.empty() || rights == nullptr || count == 0) return kInvalidValue;
    if (RefusesAccess(driver, address, size)) return kInvalidValue;
    for (size_t i = 0; i < count; ++i) {
      if (const Result error = Check(driver, rights[i].location)) return error;
      const int flags = rights[i].flags;
      if (flags != 0 && flags != kAccessRead && flags != kAccessReadWrite) return kInvalidValue;
    }
    for (auto& [start, mapping] : run) {
      for (size_t i = 0; i < count; ++i) {
        SetBit(mapping.readers, rights[i].location.id, rights[i].flags != 0);
        SetBit(mapping.writers, rights[i].location.id, rights[i].flags == kAccessReadWrite);
      }
    }
    return kSuccess;
  });
}

Result cuMemUnmap(Pointer address, size_t size) {
  return Serve(Call::cuMemUnmap, [&](Driver& driver) {
    const Bugs& bugs = driver.config.bugs;
    AddressSpace::Run run = driver.addresses.Exactly(address, size);
    if (!run.empty() && bugs.unmap_waits) {
      driver.WaitForDeviceOf(*run.first->second.memory);  // It lets other threads in.
      run = driver.addresses.Exactly(address, size);
    }
    if (run.empty()) return kInvalidValue;
    if (bugs.fragile_ranges && run.first->second.size != size)
      run.first->second.reservation->broken = true;
    for (const auto& [start, mapping] : run) {
      driver.JudgeFree(Offence::kUnmapInUse, "memory is unmapped", mapping.users);
      driver.Release(*mapping.memory);
    }
    driver.addresses.mappings.erase(run.first, run.last);
    return kSuccess;
  });
}

}  // namespace libpager::sim
