// A HIP runtime for tests, which forwards each call to whatever loads as the CUDA driver: the
// simulated GPU, or a real card. It keeps what HIP keeps and CUDA's driver does not: each thread's
// current device and last error.
#include "tests/hip/front.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "libpager/device/hip_abi.h"
#include "libpager/device/kernels.h"
#include "tests/hip/cuda.h"
#include "tests/hip/system.h"

namespace libpager::hip {
namespace {

// The simulated GPU gives the ROCm that it plays. A real card plays a recent one.
int PlayedVersion() {
  int version = 0;
  if (Driver().cuDriverGetVersion != nullptr) Driver().cuDriverGetVersion(&version);
  return version >= Version(5, 0) ? version : Version(7, 1);
}

// The start of hipDeviceProp_t, as of HIP 6, and room for the rest.
struct Properties {
  char name[256];
  Uuid uuid;
  char luid[8];
  unsigned luid_mask;
  size_t total_bytes;
  char rest[1176];
};

// Whether an offload bundle has a code object for the architecture that we play.
bool HasOurCode(const char* bundle) {
  constexpr std::string_view kMagic = "__CLANG_OFFLOAD_BUNDLE__";
  if (std::strncmp(bundle, kMagic.data(), kMagic.size()) != 0) return false;
  const char* at = bundle + kMagic.size();
  const auto next = [&] {
    uint64_t number = 0;
    std::memcpy(&number, std::exchange(at, at + sizeof number), sizeof number);
    return number;
  };
  for (uint64_t entries = next(); entries > 0; --entries) {
    const char* object = bundle + next();
    next();
    const uint64_t length = next();
    const std::string_view target(std::exchange(at, at + length), length);
    if (target == "hipv4-amdgcn-amd-amdhsa--gfx1100") return std::memcmp(object, "\177ELF", 4) == 0;
  }
  return false;
}

}  // namespace

extern "C" {

// NOLINTBEGIN(readability-identifier-naming)
PAGER_SIM_EXPORT Result hipInit(unsigned flags) {
  return Note(Driver().cuInit == nullptr ? kNoDevice : Driver().cuInit(flags));
}
PAGER_SIM_EXPORT Result hipGetDeviceCount(int* count) {
  return Note(Started([&](Cuda& cuda) { return cuda.cuDeviceGetCount(count); }));
}
PAGER_SIM_EXPORT Result hipDeviceGet(int* device, int ordinal) {
  return Note(Started([&](Cuda& cuda) { return cuda.cuDeviceGet(device, ordinal); }));
}
PAGER_SIM_EXPORT Result hipGetLastError() { return std::exchange(last_error, kSuccess); }
PAGER_SIM_EXPORT Result hipPeekAtLastError() { return last_error; }

PAGER_SIM_EXPORT Result hipRuntimeGetVersion(int* version) {
  *version = PlayedVersion();
  return kSuccess;
}

PAGER_SIM_EXPORT const char* hipGetErrorName(Result error) {
  static const auto* const names = new std::map<Result, const char*>{
      {kInvalidValue, "hipErrorInvalidValue"}, {kOutOfMemory, "hipErrorOutOfMemory"},
      {kNoDevice, "hipErrorNoDevice"},         {kNoBinaryForGpu, "hipErrorNoBinaryForGpu"},
      {kNotReady, "hipErrorNotReady"},         {kNotSupported, "hipErrorNotSupported"}};
  return names->contains(error) ? names->at(error) : "hipErrorUnknown";
}

PAGER_SIM_EXPORT Result hipGetDevice(int* device) {
  *device = current_device;
  return kSuccess;
}

PAGER_SIM_EXPORT Result hipSetDevice(int device) {
  int found = 0;
  const Result result = Started([&](Cuda& cuda) { return cuda.cuDeviceGet(&found, device); });
  if (result == kInvalidDevice) return Note(kInvalidDevice);
  current_device = device;
  return kSuccess;
}

// AMD's is 16 digits of text, or "XX" for a card that has none.
PAGER_SIM_EXPORT Result hipDeviceGetUuid(Uuid* uuid, int device) {
  const Result result = Driver().cuDeviceGetUuid(uuid, device);
  if (result == kNotSupported) return *uuid = {"XX"}, kSuccess;
  for (unsigned char& byte : uuid->bytes) byte = "0123456789abcdef"[byte % 16];
  return Note(result);
}

PAGER_SIM_EXPORT Result hipDeviceGetPCIBusId(char* text, int capacity, int device) {
  int is_integrated = 0;
  Driver().cuDeviceGetAttribute(&is_integrated, cuda::kAttributeIntegrated, device);
  std::snprintf(text, capacity, "0000:%02x:00.0", device + 3);
  if (is_integrated != 0) {
    size_t bytes = 0;
    Driver().cuDeviceTotalMem(&bytes, device);
    std::snprintf(text, capacity, "%s", SetAside(text, bytes).c_str());
  }
  return kSuccess;
}

// It knows only streams of the current device.
PAGER_SIM_EXPORT Result hipStreamGetDevice(StreamHandle stream, int* device) {
  // ROCm 6 takes the legacy stream's handle for an address.
  if (reinterpret_cast<uintptr_t>(stream) == sim::kLegacyStream) std::abort();
  return hipGetDevice(device);
}

PAGER_SIM_EXPORT Result hipDeviceGetAttribute(int* value, int attribute, int device) {
  const bool known = attribute == kAttributeIntegrated ||
                     (attribute == kAttributeVirtualMemory && PlayedVersion() >= Version(5, 7));
  if (!known) return Note(kInvalidValue);
  return Note(Driver().cuDeviceGetAttribute(value,
                                            attribute == kAttributeIntegrated
                                                ? cuda::kAttributeIntegrated
                                                : cuda::kAttributeVirtualMemory,
                                            device));
}

PAGER_SIM_EXPORT Result hipMemGetAllocationGranularity(size_t* bytes,
                                                       const AllocationProperties* properties,
                                                       int kind) {
  if (PlayedVersion() < Version(5, 7)) std::abort();  // It would misread the properties.
  return Note(Driver().cuMemGetAllocationGranularity(bytes, properties, kind));
}

PAGER_SIM_EXPORT Result hipDrvPointerGetAttributes(unsigned count, int* names, void** values,
                                                   Pointer address) {
  const Result result = OnCurrentDevice(
      [&](Cuda& cuda) { return cuda.cuPointerGetAttributes(count, names, values, address); });
  for (unsigned i = 0; i < count && result == kSuccess && PlayedVersion() < Version(6, 0); ++i) {
    auto* type = static_cast<unsigned*>(values[i]);
    if (names[i] == kPointerMemoryType && *type > 0) --*type;
  }
  return result;
}

PAGER_SIM_EXPORT Result hipStreamGetId(StreamHandle stream, unsigned long long* id) {
  if (PlayedVersion() < Version(7, 1) || Driver().cuStreamGetId == nullptr)
    return Note(kNotSupported);
  return OnCurrentDevice([&](Cuda& cuda) { return cuda.cuStreamGetId(stream, id); });
}

// AMD's code cannot run here, so the same kernel for NVIDIA does.
PAGER_SIM_EXPORT Result hipModuleLoadData(Module* module, const void* image) {
  if (!HasOurCode(static_cast<const char*>(image))) return Note(kNoBinaryForGpu);
  return OnCurrentDevice([&](Cuda& cuda) { return cuda.cuModuleLoadData(module, kPtxKernels); });
}

PAGER_SIM_EXPORT Result hipDeviceTotalMem(size_t* bytes, int device) {
  return Note(Started([&](Cuda& cuda) { return cuda.cuDeviceTotalMem(bytes, device); }));
}

PAGER_SIM_EXPORT Result hipGetDevicePropertiesR0600(Properties* properties, int device) {
  if (properties == nullptr) return Note(kInvalidValue);
  *properties = {};
  if (const Result error = hipDeviceTotalMem(&properties->total_bytes, device)) return error;
  if (const Result error = hipDeviceGetUuid(&properties->uuid, device)) return error;
  if (FindInCuda("D3DKMTOpenAdapterFromLuid") != nullptr)  // Or it stays zero, as on Linux.
    Driver().cuDeviceGetLuid(properties->luid, &properties->luid_mask, device);
  return Note(Driver().cuDeviceGetName(properties->name, sizeof(properties->name), device));
}

PAGER_SIM_EXPORT Result hipDeviceReset() {
  Cuda& cuda = Driver();
  const std::lock_guard lock(cuda.mutex);
  if (cuda.contexts.erase(current_device) == 0) return kSuccess;
  const Result result = cuda.cuDevicePrimaryCtxReset(current_device);
  cuda.cuDevicePrimaryCtxRelease(current_device);
  return Note(result);
}

// Like the real one, it gives this library's own functions, whatever is preloaded.
PAGER_SIM_EXPORT Result hipGetProcAddress(const char* name, void** function, int version,
                                          uint64_t /*flags*/, int* status) {
  if (name == nullptr || function == nullptr) return Note(kInvalidValue);
  if (std::strcmp(name, "hipGetDeviceProperties") == 0 && version >= 600) {
    name = "hipGetDevicePropertiesR0600";
  }
  *function = std::string_view(name).starts_with("hip") ? FindHere(name) : nullptr;
  if (status != nullptr) *status = *function == nullptr ? 1 : 0;
  return Note(*function == nullptr ? kInvalidValue : kSuccess);
}

PAGER_SIM_EXPORT Result hipGetDriverEntryPoint(const char* name, void** function, uint64_t flags,
                                               int* status) {
  return hipGetProcAddress(name, function, 700, flags, status);
}

PAGER_SIM_EXPORT Result hipStreamCreate(StreamHandle* stream) {
  return OnCurrentDevice([&](Cuda& cuda) { return cuda.cuStreamCreate(stream, 0); });
}

FORWARD(hipDeviceSynchronize, cuCtxSynchronize, (), ())
FORWARD(hipDeviceCanAccessPeer, cuDeviceCanAccessPeer, (int* a, int b, int c), (a, b, c))
FORWARD(hipDeviceGetName, cuDeviceGetName, (char* a, int b, int c), (a, b, c))
FORWARD(hipThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int* a), (a))
FORWARD(hipStreamCreateWithFlags, cuStreamCreate, (StreamHandle * a, unsigned b), (a, b))
FORWARD(hipStreamDestroy, cuStreamDestroy, (StreamHandle a), (a))
FORWARD(hipStreamQuery, cuStreamQuery, (StreamHandle a), (a))
FORWARD(hipStreamSynchronize, cuStreamSynchronize, (StreamHandle a), (a))
FORWARD(hipStreamBeginCapture, cuStreamBeginCapture, (StreamHandle a, int b), (a, b))
FORWARD(hipStreamEndCapture, cuStreamEndCapture, (StreamHandle a, void** b), (a, b))
FORWARD(hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, (void** a, void* b, Flags c),
        (a, b, c))
FORWARD(hipGraphLaunch, cuGraphLaunch, (void* a, StreamHandle b), (a, b))
FORWARD(hipGraphExecDestroy, cuGraphExecDestroy, (void* a), (a))
FORWARD(hipGraphDestroy, cuGraphDestroy, (void* a), (a))
FORWARD(hipStreamIsCapturing, cuStreamIsCapturing, (StreamHandle a, int* b), (a, b))
FORWARD(hipStreamWaitEvent, cuStreamWaitEvent, (StreamHandle a, EventHandle b, unsigned c),
        (a, b, c))
FORWARD(hipStreamAddCallback, cuStreamAddCallback,
        (StreamHandle a, StreamCallback b, void* c, unsigned d), (a, b, c, d))
FORWARD(hipEventCreateWithFlags, cuEventCreate, (EventHandle * a, unsigned b), (a, b))
FORWARD(hipEventDestroy, cuEventDestroy, (EventHandle a), (a))
FORWARD(hipEventRecord, cuEventRecord, (EventHandle a, StreamHandle b), (a, b))
FORWARD(hipEventQuery, cuEventQuery, (EventHandle a), (a))
FORWARD(hipEventSynchronize, cuEventSynchronize, (EventHandle a), (a))
FORWARD(hipEventElapsedTime, cuEventElapsedTime, (float* a, EventHandle b, EventHandle c),
        (a, b, c))
FORWARD(hipModuleUnload, cuModuleUnload, (Module a), (a))
FORWARD(hipModuleGetFunction, cuModuleGetFunction, (Function * a, Module b, const char* c),
        (a, b, c))
FORWARD(hipModuleLaunchKernel, cuLaunchKernel,
        (Function a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g,
         unsigned h, StreamHandle i, void** j, void** k),
        (a, b, c, d, e, f, g, h, i, j, k))

// It answers for its adapters as the simulated GPU does. Behind a real card there are none.
#define FORWARD_TO_KERNEL(name, parameter)                                           \
  PAGER_SIM_EXPORT wddm::Status name(wddm::parameter argument) {                     \
    static const auto call = reinterpret_cast<decltype(&(name))>(FindInCuda(#name)); \
    return call != nullptr ? call(argument) : -1;                                    \
  }
PAGER_WDDM_CALLS(FORWARD_TO_KERNEL)
// NOLINTEND(readability-identifier-naming)

PAGER_SIM_EXPORT void PagerTestShutDownHip() {
  const std::lock_guard lock(Driver().mutex);
  for (const auto& [device, context] : std::exchange(Driver().contexts, {})) {
    Driver().cuDevicePrimaryCtxRelease(device);
  }
  current_device = 0;
  last_error = kSuccess;
}

}  // extern "C"

}  // namespace libpager::hip
