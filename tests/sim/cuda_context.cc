// Devices, contexts and each thread's stack of them.
#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/sim/environment.h"
#include "tests/sim/state.h"
#include "tests/sim/system.h"

namespace libpager::sim {
namespace {

// It stays the same when the context is destroyed and made again.
Handle PrimaryContext(int device) { return 0x1000 + device * Driver::kHandleStep; }

Result Push(Driver& driver, Handle context) {
  ThreadState& thread = driver.thread();
  if (!driver.contexts.contains(context)) return kInvalidContext;
  if (thread.depth == std::size(thread.stack)) return kOutOfMemory;
  thread.stack[thread.depth++] = context;
  return kSuccess;
}

template <typename Output, typename Body>
Result ServeDevice(Call call, const Output* output, int device, Body body) {
  return Serve(call, [&](Driver& driver) -> Result {
    if (output == nullptr) return kInvalidValue;
    return driver.HasDevice(device) ? body(driver) : kInvalidDevice;
  });
}

// A null context is the current one.
template <typename Body>
Result ServeContext(Call call, Context context, Body body) {
  return Serve(call, [&](Driver& driver) -> Result {
    if (context == nullptr) {
      if (const Result error = driver.CheckContext()) return error;
      return body(driver, driver.context());
    }
    const auto found = driver.contexts.find(FromOpaque(context));
    return found != driver.contexts.end() ? body(driver, found->second) : kInvalidContext;
  });
}

std::optional<int> AttributeOf(const Config& config, int attribute) {
  switch (attribute) {
    case kAttributeSharesByDescriptor:
      return config.virtual_memory && HasDescriptors() && !config.wddm;
    case kAttributeVirtualMemory:
    case kAttributeRdmaOfHandles:
      return config.virtual_memory;
    case kAttributeHostVirtualMemory:
    case kAttributeHostNodeVirtualMemory:
      return config.virtual_memory && config.host_virtual_memory;
    case kAttributeIntegrated:
      return config.integrated;
    case kAttributeReadOnlyRegistration:
      return config.read_only_registration;
    case kAttributeRegistration:
    case kAttributePools:
      return 1;
    case kAttributeHostNode:
    case kAttributeTcc:
      return 0;
    default:
      return std::nullopt;
  }
}

}  // namespace

Result cuInit(unsigned flags) {
  return Serve(Call::cuInit, [&](Driver& driver) {
    if (flags != 0) return kInvalidValue;
    if (driver.config.devices == 0) return kNoDevice;
    driver.initialized = true;
    return kSuccess;
  });
}

Result cuDriverGetVersion(int* version) {
  return Serve(Call::cuDriverGetVersion, [&](Driver& driver) {
    if (version == nullptr) return kInvalidValue;
    *version = driver.config.version;
    return kSuccess;
  });
}

Result cuDeviceGetUuid(Uuid* uuid, int device) {
  return ServeDevice(Call::cuDeviceGetUuid, uuid, device, [&](Driver& driver) {
    std::ranges::fill(uuid->bytes, UuidByte(driver.CardOf(device)));
    return kSuccess;
  });
}

Result cuDeviceGetLuid(char* luid, unsigned* nodes, int device) {
  return ServeDevice(Call::cuDeviceGetLuid, luid, device, [&](Driver& driver) {
    if (nodes == nullptr) return kInvalidValue;
    if (!driver.config.wddm) return kNotSupported;
    const wddm::Luid its = driver.LuidOf(device);
    std::memcpy(luid, &its, sizeof its);
    *nodes = 1;
    return kSuccess;
  });
}

Result cuDeviceGetCount(int* count) {
  return Serve(Call::cuDeviceGetCount, [&](Driver& driver) {
    if (count == nullptr) return kInvalidValue;
    *count = driver.config.devices;
    return kSuccess;
  });
}

Result cuDeviceGet(int* device, int ordinal) {
  return ServeDevice(Call::cuDeviceGet, device, ordinal, [&](Driver&) {
    *device = ordinal;
    return kSuccess;
  });
}

Result cuDeviceGetName(char* name, int capacity, int device) {
  return ServeDevice(Call::cuDeviceGetName, name, device, [&](Driver& driver) {
    if (capacity <= 0) return kInvalidValue;
    std::snprintf(name, capacity, "%s", driver.config.name.c_str());
    return kSuccess;
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return ServeDevice(Call::cuDeviceGetAttribute, value, device, [&](Driver& driver) {
    const std::optional<int> known = AttributeOf(driver.config, attribute);
    if (!known) return kInvalidValue;
    *value = *known;
    return kSuccess;
  });
}

Result cuDeviceTotalMem(size_t* bytes, int device) {
  return ServeDevice(Call::cuDeviceTotalMem, bytes, device, [&](Driver& driver) {
    *bytes = driver.TotalBytes(device);
    return kSuccess;
  });
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
  return ServeDevice(Call::cuDeviceCanAccessPeer, can, device, [&](Driver& driver) {
    if (!driver.HasDevice(peer)) return kInvalidDevice;
    *can = device != peer;
    return kSuccess;
  });
}

// As on a real card, this opens plain allocations, and not virtual memory or pools.
Result cuCtxEnablePeerAccess(Context context, unsigned flags) {
  return Serve(Call::cuCtxEnablePeerAccess, [&](Driver& driver) {
    if (flags != 0) return kInvalidValue;
    const auto peer = driver.contexts.find(FromOpaque(context));
    if (peer == driver.contexts.end()) return kInvalidContext;
    if (peer->second.device == driver.context().device) return kInvalidDevice;
    const uint64_t bit = 1ULL << driver.context().device;
    if ((peer->second.peers & bit) != 0) return kPeerAlreadyEnabled;
    peer->second.peers |= bit;
    for (auto& [start, mapping] : driver.addresses.mappings) {
      if (mapping.on_host() || mapping.reservation->context != peer->first ||
          mapping.reservation->origin != Reservation::Origin::kPlain) {
        continue;
      }
      mapping.readers |= bit;
      mapping.writers |= bit;
    }
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  return ServeDevice(Call::cuDevicePrimaryCtxRetain, context, device, [&](Driver& driver) {
    const Handle handle = PrimaryContext(device);
    if (!driver.contexts.contains(handle)) driver.AddContext(handle, device);
    driver.contexts.at(handle).retains += 1 + std::exchange(driver.dormant_retains[device], 0);
    *context = ToOpaque(handle);
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxRelease(int device) {
  return Serve(Call::cuDevicePrimaryCtxRelease, [&](Driver& driver) {
    if (!driver.HasDevice(device)) return kInvalidDevice;
    if (int& dormant = driver.dormant_retains[device]; dormant > 0) {
      --dormant;
      return kSuccess;
    }
    const auto found = driver.contexts.find(PrimaryContext(device));
    if (found == driver.contexts.end()) return kInvalidContext;
    if (--found->second.retains == 0) driver.DestroyContext(found->first);
    return kSuccess;
  });
}

// The context is gone until it is retained again, but its holders must still release it.
Result cuDevicePrimaryCtxReset(int device) {
  return Serve(Call::cuDevicePrimaryCtxReset, [&](Driver& driver) {
    if (!driver.HasDevice(device)) return kInvalidDevice;
    const auto found = driver.contexts.find(PrimaryContext(device));
    if (found == driver.contexts.end()) return kSuccess;
    driver.dormant_retains[device] = found->second.retains;
    driver.DestroyContext(found->first);
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return ServeDevice(Call::cuDevicePrimaryCtxGetState, active, device, [&](Driver& driver) {
    if (flags == nullptr) return kInvalidValue;
    *flags = 0;
    *active = driver.contexts.contains(PrimaryContext(device));
    return kSuccess;
  });
}

Result cuCtxCreate(Context* context, unsigned /*flags*/, int device) {
  return ServeDevice(Call::cuCtxCreate, context, device, [&](Driver& driver) {
    const Handle handle = driver.NewHandle();
    driver.AddContext(handle, device);
    if (const Result error = Push(driver, handle)) {
      driver.contexts.erase(handle);
      return error;
    }
    *context = ToOpaque(handle);
    return kSuccess;
  });
}

Result cuCtxCreate_v3(Context* context, void* /*affinities*/, int /*count*/, unsigned flags,
                      int device) {
  return cuCtxCreate(context, flags, device);
}

Result cuCtxCreate_v4(Context* context, void* /*parameters*/, unsigned flags, int device) {
  return cuCtxCreate(context, flags, device);
}

Result cuCtxDestroy(Context context) {
  return Serve(Call::cuCtxDestroy, [&](Driver& driver) {
    if (context == nullptr) return kInvalidValue;
    const auto found = driver.contexts.find(FromOpaque(context));
    if (found == driver.contexts.end() || found->second.retains > 0) return kInvalidContext;
    if (driver.thread().current() == found->first) --driver.thread().depth;
    driver.DestroyContext(found->first);
    return kSuccess;
  });
}

Result cuCtxAttach(Context* context, unsigned /*flags*/) {
  return ServeContext(Call::cuCtxAttach, nullptr, [&](Driver& driver, ContextState& state) {
    ++state.attachments;
    *context = ToOpaque(driver.thread().current());
    return kSuccess;
  });
}

Result cuCtxDetach(Context context) {
  bool is_last = false;
  const Result result = ServeContext(Call::cuCtxDetach, context, [&](Driver&, ContextState& state) {
    is_last = state.attachments-- == 0;
    return kSuccess;
  });
  return is_last ? cuCtxDestroy(context) : result;
}

Result cuCtxGetCurrent(Context* context) {
  return Serve(Call::cuCtxGetCurrent, [&](Driver& driver) {
    if (context == nullptr) return kInvalidValue;
    *context = ToOpaque(driver.thread().current());
    return kSuccess;
  });
}

Result cuCtxSetCurrent(Context context) {
  return Serve(Call::cuCtxSetCurrent, [&](Driver& driver) {
    const Handle handle = FromOpaque(context);
    if (handle != 0 && !driver.contexts.contains(handle)) return kInvalidContext;
    if (driver.thread().depth > 0) --driver.thread().depth;
    return handle == 0 ? kSuccess : Push(driver, handle);
  });
}

Result cuCtxPushCurrent(Context context) {
  return Serve(Call::cuCtxPushCurrent, [&](Driver& driver) {
    return context == nullptr ? kInvalidValue : Push(driver, FromOpaque(context));
  });
}

Result cuCtxPopCurrent(Context* context) {
  return Serve(Call::cuCtxPopCurrent, [&](Driver& driver) {
    ThreadState& thread = driver.thread();
    if (thread.depth == 0) return kInvalidContext;
    if (context != nullptr) *context = ToOpaque(thread.current());
    --thread.depth;
    return kSuccess;
  });
}

Result cuCtxGetDevice(int* device) { return cuCtxGetDevice_v2(device, nullptr); }

Result cuCtxGetDevice_v2(int* device, Context context) {
  return ServeContext(Call::cuCtxGetDevice, context, [&](Driver&, const ContextState& state) {
    if (device == nullptr) return kInvalidValue;
    *device = state.device;
    return kSuccess;
  });
}

Result cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

Result cuCtxSynchronize_v2(Context context) {
  return ServeContext(Call::cuCtxSynchronize, context, [&](Driver& driver, ContextState& state) {
    driver.WaitForDevice(state.all_work);
    return kSuccess;
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return Serve(Call::cuThreadExchangeStreamCaptureMode, [&](Driver& driver) {
    if (mode == nullptr || *mode < 0 || *mode > kCaptureModeRelaxed) return kInvalidValue;
    std::swap(*mode, driver.thread().capture_mode);
    return kSuccess;
  });
}

}  // namespace libpager::sim
