// Device memory that comes with its address: plain, pitched, managed and pooled.
#include <span>

#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

using Origin = Reservation::Origin;

constexpr size_t kPitchAlignment = 512;
constexpr unsigned kAttachGlobal = 1;
constexpr unsigned kAttachHost = 2;

Handle DefaultPool(int device) { return 0x2000 + device * Driver::kHandleStep; }

std::optional<int> DeviceOfPool(const Driver& driver, Pool pool) {
  for (int device = 0; device < driver.config.devices; ++device) {
    if (FromOpaque(pool) == DefaultPool(device)) return device;
  }
  const auto found = driver.pools.find(FromOpaque(pool));
  return found != driver.pools.end() ? std::optional(found->second) : std::nullopt;
}

Result AllocateAt(Driver& driver, Pointer* address, size_t size, Handle context, int device,
                  Origin origin) {
  if (address == nullptr || size == 0) return kInvalidValue;
  auto memory = driver.HasAddresses(size) ? driver.Allocate(device, size) : nullptr;
  if (!memory) return driver.config.full_error;
  // A card packs small ones together.
  const size_t alignment = size < driver.config.granularity ? 512 : driver.config.granularity;
  *address = driver.addresses.Reserve(size, alignment, 0);
  Reservation& reservation = driver.addresses.reservations.at(*address);
  reservation.context = context;
  reservation.origin = origin;
  uint64_t devices = origin == Origin::kManaged ? UINT64_MAX : 1ULL << device;
  if (origin == Origin::kPlain) devices |= driver.contexts.at(context).peers;
  driver.addresses.mappings[*address] = {.size = size,
                                         .memory = std::move(memory),
                                         .reservation = &reservation,
                                         .readers = devices,
                                         .writers = devices};
  return kSuccess;
}

Result AllocateHere(Driver& driver, Pointer* address, size_t size, Origin origin) {
  return AllocateAt(driver, address, size, driver.thread().current(), driver.context().device,
                    origin);
}

// Pools keep nothing in reserve. A captured allocation is made at once, for all of its launches.
Result AllocateInOrder(Driver& driver, Pointer* address, size_t size, const StreamState& stream,
                       int device) {
  if (address != nullptr && size == 0) {
    *address = 0;
    return kSuccess;
  }
  return AllocateAt(driver, address, size, stream.context, device,
                    stream.capture.active() ? Origin::kGraph : Origin::kPool);
}

}  // namespace

Result cuMemGetInfo(size_t* free, size_t* total) {
  return Serve(Call::cuMemGetInfo, [&](Driver& driver) {
    if (free != nullptr) *free = driver.FreeBytes(driver.context().device);
    if (total != nullptr) *total = driver.TotalBytes(driver.context().device);
    return kSuccess;
  });
}

Result cuMemAlloc(Pointer* address, size_t size) {
  return Serve(Call::cuMemAlloc,
               [&](Driver& driver) { return AllocateHere(driver, address, size, Origin::kPlain); });
}

Result cuMemAllocPitch(Pointer* address, size_t* pitch, size_t width, size_t height,
                       unsigned element) {
  return Serve(Call::cuMemAllocPitch, [&](Driver& driver) {
    if (pitch == nullptr || (element != 4 && element != 8 && element != 16)) return kInvalidValue;
    const size_t row = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
    if (row < width || (height != 0 && row > SIZE_MAX / height)) return kOutOfMemory;
    const size_t size = row * height;
    if (const Result error = AllocateHere(driver, address, size, Origin::kPlain)) return error;
    *pitch = row;
    return kSuccess;
  });
}

// It never migrates, and the CPU cannot reach it.
Result cuMemAllocManaged(Pointer* address, size_t size, unsigned flags) {
  return Serve(Call::cuMemAllocManaged, [&](Driver& driver) {
    if (flags != kAttachGlobal && flags != kAttachHost) return kInvalidValue;
    return AllocateHere(driver, address, size, Origin::kManaged);
  });
}

Result cuMemFree(Pointer address) {
  return Serve(Call::cuMemFree, [&](Driver& driver) {
    if (address == 0) return kSuccess;
    if (driver.addresses.Allocation(address) == nullptr) return kInvalidValue;
    const auto memory = driver.RemoveAllocation(address);
    driver.WaitForDeviceOf(*memory);
    driver.Release(*memory);
    return kSuccess;
  });
}

Result cuMemAllocAsync(Pointer* address, size_t size, StreamHandle handle) {
  return ServeOnStream(Call::cuMemAllocAsync, handle, [&](Driver& driver, StreamState& stream) {
    return AllocateInOrder(driver, address, size, stream, driver.DeviceOf(stream));
  });
}

Result cuMemAllocFromPoolAsync(Pointer* address, size_t size, Pool pool, StreamHandle handle) {
  const auto body = [&](Driver& driver, StreamState& stream) {
    const std::optional<int> device = DeviceOfPool(driver, pool);
    if (!device) return driver.ReportStale("pool", FromOpaque(pool), kInvalidValue);
    return AllocateInOrder(driver, address, size, stream, *device);
  };
  return ServeOnStream(Call::cuMemAllocFromPoolAsync, handle, body);
}

// The memory counts as free at once. Queued work keeps its bytes alive.
Result cuMemFreeAsync(Pointer address, StreamHandle handle) {
  return ServeOnStream(Call::cuMemFreeAsync, handle, [&](Driver& driver, StreamState& stream) {
    if (address == 0) return kSuccess;
    const Reservation* allocation = driver.addresses.Allocation(address);
    if (allocation == nullptr) return kInvalidValue;
    if (stream.capture.active()) {
      return allocation->origin == Origin::kGraph ? kSuccess : kInvalidValue;
    }
    // Judged as a write, which every use must precede.
    driver.Enqueue(stream, {});
    driver.Judge("a free", stream.timeline, {address, allocation->size, true});
    const auto memory = driver.RemoveAllocation(address);
    memory->users = {};
    driver.Release(*memory);
    return kSuccess;
  });
}

Result cuDeviceGetDefaultMemPool(Pool* pool, int device) {
  return Serve(Call::cuDeviceGetDefaultMemPool, [&](Driver& driver) {
    if (pool == nullptr) return kInvalidValue;
    if (!driver.HasDevice(device)) return kInvalidDevice;
    *pool = ToOpaque(DefaultPool(device));
    return kSuccess;
  });
}

Result cuMemGetDefaultMemPool(Pool* pool, Location* location, int type) {
  if (location == nullptr) return kInvalidValue;
  if (location->type != kLocationDevice || type != kAllocationPinned) return kNotSupported;
  return cuDeviceGetDefaultMemPool(pool, location->id);
}

Result cuMemPoolCreate(Pool* pool, const PoolProperties* properties) {
  return Serve(Call::cuMemPoolCreate, [&](Driver& driver) {
    if (pool == nullptr || properties == nullptr || properties->type != kAllocationPinned) {
      return kInvalidValue;
    }
    if (properties->location.type != kLocationDevice) return kNotSupported;
    if (!driver.HasDevice(properties->location.id)) return kInvalidValue;
    *pool = ToOpaque(driver.NewHandle());
    driver.pools[FromOpaque(*pool)] = properties->location.id;
    return kSuccess;
  });
}

Result cuMemPoolDestroy(Pool pool) {
  return Serve(Call::cuMemPoolDestroy, [&](Driver& driver) {
    if (!DeviceOfPool(driver, pool))
      return driver.ReportStale("pool", FromOpaque(pool), kInvalidValue);
    return driver.pools.erase(FromOpaque(pool)) != 0 ? kSuccess : kInvalidValue;  // A default one.
  });
}

// It opens what the device's pools have given out so far, and nothing later.
Result cuMemPoolSetAccess(Pool pool, const AccessDescription* rights, size_t count) {
  return Serve(Call::cuMemPoolSetAccess, [&](Driver& driver) {
    const std::optional<int> device = DeviceOfPool(driver, pool);
    if (!device || rights == nullptr) return kInvalidValue;
    for (const auto& [location, flags] : std::span(rights, count)) {
      if (!driver.HasDevice(location.id) || flags != kAccessReadWrite) return kInvalidValue;
      for (auto& [start, mapping] : driver.addresses.mappings) {
        if (mapping.on_host() || mapping.reservation->origin != Origin::kPool ||
            mapping.memory->device() != device) {
          continue;
        }
        mapping.readers |= 1ULL << location.id;
        mapping.writers |= 1ULL << location.id;
      }
    }
    return kSuccess;
  });
}

Result cuMemPoolTrimTo(Pool pool, size_t /*keep*/) {
  return Serve(Call::cuMemPoolTrimTo, [&](Driver& driver) {
    if (DeviceOfPool(driver, pool)) return kSuccess;
    return driver.ReportStale("pool", FromOpaque(pool), kInvalidValue);
  });
}

}  // namespace libpager::sim
