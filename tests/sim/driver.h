// The driver calls that the simulated GPU exports: those of the product, and those that tests need
// to play the application. Each has its plain name, and the signature of the listed version.
// meson.build adds the names that cuda.h gives them, such as cuMemAlloc_v2.
#pragma once

#include "libpager/device/cuda_abi.h"
#include "libpager/os/wddm_abi.h"
#include "tests/sim/export.h"

#define PAGER_SIM_APPLICATION_CALLS(X)                                                      \
  X(cuCtxCreate, 3020, (Context*, unsigned, int), )                                         \
  X(cuCtxDestroy, 4000, (Context), )                                                        \
  X(cuCtxAttach, 2000, (Context*, unsigned), )                                              \
  X(cuCtxDetach, 2000, (Context), )                                                         \
  X(cuCtxSetCurrent, 4000, (Context), )                                                     \
  X(cuCtxSynchronize, 2000, (), )                                                           \
  X(cuStreamGetCtx, 9020, (StreamHandle, Context*), )                                       \
  X(cuMemPoolSetAccess, 11020, (Pool, const AccessDescription*, size_t), )                  \
  X(cuStreamSynchronize, 2000, (StreamHandle), )                                            \
  X(cuStreamBeginCapture, 10010, (StreamHandle, int), )                                     \
  X(cuStreamEndCapture, 10000, (StreamHandle, void**), )                                    \
  X(cuGraphInstantiateWithFlags, 11040, (void**, void*, unsigned long long), )              \
  X(cuGraphLaunch, 10000, (void*, StreamHandle), )                                          \
  X(cuGraphExecDestroy, 10000, (void*), )                                                   \
  X(cuGraphDestroy, 10000, (void*), )                                                       \
  X(cuEventSynchronize, 2000, (EventHandle), )                                              \
  X(cuLaunchHostFunc, 10000, (StreamHandle, void (*)(void*), void*), )                      \
  X(cuGetExportTable, 3000, (const void**, const Uuid*), )                                  \
  X(cuLaunchKernelEx, 11060, (const LaunchConfig*, Function, void**, void**), )             \
  X(cuFuncGetParamInfo, 12040, (Function, size_t, size_t*, size_t*), )                      \
  X(cuDeviceTotalMem, 3020, (size_t*, int), )                                               \
  X(cuDeviceCanAccessPeer, 4000, (int*, int, int), )                                        \
  X(cuCtxEnablePeerAccess, 4000, (Context, unsigned), )                                     \
  X(cuDevicePrimaryCtxGetState, 7000, (int, unsigned*, int*), )                             \
  X(cuDevicePrimaryCtxReset, 11000, (int), )                                                \
  X(cuMemRetainAllocationHandle, 11000, (MemoryHandle*, void*), )                           \
  X(cuMemGetAllocationPropertiesFromHandle, 10020, (AllocationProperties*, MemoryHandle), ) \
  X(cuMemAllocPitch, 3020, (Pointer*, size_t*, size_t, size_t, unsigned), )                 \
  X(cuMemAllocManaged, 6000, (Pointer*, size_t, unsigned), )                                \
  X(cuMemAllocAsync, 11020, (Pointer*, size_t, StreamHandle), )                             \
  X(cuMemAllocFromPoolAsync, 11020, (Pointer*, size_t, Pool, StreamHandle), )               \
  X(cuMemFreeAsync, 11020, (Pointer, StreamHandle), )                                       \
  X(cuMemPoolCreate, 11020, (Pool*, const PoolProperties*), )                               \
  X(cuMemPoolDestroy, 11020, (Pool), )                                                      \
  X(cuMemPoolTrimTo, 11020, (Pool, size_t), )                                               \
  X(cuDeviceGetDefaultMemPool, 11020, (Pool*, int), )                                       \
  X(cuMemGetAddressRange, 3020, (Pointer*, size_t*, Pointer), )                             \
  X(cuPointerGetAttribute, 4000, (void*, int, Pointer), )                                   \
  X(cuIpcGetMemHandle, 4010, (IpcHandle*, Pointer), )                                       \
  X(cuMemcpy, 4000, (Pointer, Pointer, size_t), )                                           \
  X(cuMemcpyAsync, 4000, (Pointer, Pointer, size_t, StreamHandle), )                        \
  X(cuMemcpyHtoD, 3020, (Pointer, const void*, size_t), )                                   \
  X(cuMemcpyDtoH, 3020, (void*, Pointer, size_t), )                                         \
  X(cuMemcpyDtoD, 3020, (Pointer, Pointer, size_t), )                                       \
  X(cuMemsetD8, 3020, (Pointer, unsigned char, size_t), )                                   \
  X(cuMemsetD8Async, 3020, (Pointer, unsigned char, size_t, StreamHandle), )

#define PAGER_SIM_CALLS(X) \
  PAGER_GPU_REQUIRED(X)    \
  PAGER_GPU_OPTIONAL(X)    \
  PAGER_GPU_SHARING(X) PAGER_CUDA_ONLY(X) PAGER_CUDA_WDDM(X) PAGER_SIM_APPLICATION_CALLS(X)

// X(name, version, parameters, suffix of its symbol), for later signatures of those calls, newest
// first. They are counted, and made to fail, under the name of the call that they replace.
#define PAGER_SIM_LATER_CALLS(X)                                    \
  X(cuCtxCreate, 12050, (Context*, void*, unsigned, int), _v4)      \
  X(cuCtxCreate, 11040, (Context*, void*, int, unsigned, int), _v3) \
  X(cuMemGetDefaultMemPool, 13000, (Pool*, Location*, int), )       \
  X(cuCtxGetDevice, 13000, (int*, Context), _v2)                    \
  X(cuCtxSynchronize, 13000, (Context), _v2)

namespace libpager::sim {

using namespace cuda;

// X(our name, the driver's name after CUDA_ERROR_, value), for errors that the product never names.
#define PAGER_SIM_ERRORS(X)                                  \
  X(kNotInitialized, NOT_INITIALIZED, 3)                     \
  X(kNoDevice, NO_DEVICE, 100)                               \
  X(kInvalidDevice, INVALID_DEVICE, 101)                     \
  X(kNoBinaryForGpu, NO_BINARY_FOR_GPU, 209)                 \
  X(kEccUncorrectable, ECC_UNCORRECTABLE, 214)               \
  X(kInvalidHandle, INVALID_HANDLE, 400)                     \
  X(kIllegalState, ILLEGAL_STATE, 401)                       \
  X(kNotFound, NOT_FOUND, 500)                               \
  X(kIllegalAddress, ILLEGAL_ADDRESS, 700)                   \
  X(kPeerAlreadyEnabled, PEER_ACCESS_ALREADY_ENABLED, 704)   \
  X(kAlreadyRegistered, HOST_MEMORY_ALREADY_REGISTERED, 712) \
  X(kNotRegistered, HOST_MEMORY_NOT_REGISTERED, 713)         \
  X(kLaunchFailed, LAUNCH_FAILED, 719)                       \
  X(kNotPermitted, NOT_PERMITTED, 800)                       \
  X(kCaptureUnsupported, STREAM_CAPTURE_UNSUPPORTED, 900)    \
  X(kCaptureInvalidated, STREAM_CAPTURE_INVALIDATED, 901)    \
  X(kCaptureUnjoined, STREAM_CAPTURE_UNJOINED, 904)          \
  X(kCaptureIsolation, STREAM_CAPTURE_ISOLATION, 905)        \
  X(kCapturedEvent, CAPTURED_EVENT, 907)                     \
  X(kUnknown, UNKNOWN, 999)

#define PAGER_SIM_DEFINE(name, driver_name, value) inline constexpr Result name = value;
PAGER_SIM_ERRORS(PAGER_SIM_DEFINE)
#undef PAGER_SIM_DEFINE

inline constexpr uintptr_t kLegacyStream = 1;
inline constexpr uintptr_t kPerThreadStream = 2;
inline constexpr unsigned kMemoryTypeDevice = 2;
inline constexpr int kCaptureStatusActive = 1;
inline constexpr uint64_t kLookUpPerThread = 2;
inline constexpr int kLocatedOnHost = 2;
inline constexpr int kLocatedOnHostNode = 3;
inline constexpr int kPointerOwner = 1;
inline constexpr int kPointerOnDevice = 3;
inline constexpr int kPointerOrdinal = 9;
inline constexpr int kAttributeRdmaOfHandles = 110;
inline constexpr int kAttributePools = 115;
inline constexpr int kAttributeHostNode = 134;
inline constexpr int kAttributeHostNodeVirtualMemory = 141;
inline constexpr int kAttributeHostVirtualMemory = 145;

using Pool = void*;

struct PoolProperties {
  int type;
  int handle_types;
  Location location;
  unsigned char rest[72];
};
struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  StreamHandle stream;
  void* attributes;
  unsigned attribute_count;
};
struct IpcHandle {
  unsigned char bytes[64];
};

// These have C linkage, so they would clash with cuda.h's.
#ifndef CUDA_VERSION
extern "C" {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PAGER_SIM_DECLARE(name, version, parameters, hip_name) \
  PAGER_SIM_EXPORT Result name parameters;
PAGER_SIM_CALLS(PAGER_SIM_DECLARE)
#undef PAGER_SIM_DECLARE
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PAGER_SIM_DECLARE(name, version, parameters, suffix) \
  PAGER_SIM_EXPORT Result name##suffix parameters;
PAGER_SIM_LATER_CALLS(PAGER_SIM_DECLARE)
#undef PAGER_SIM_DECLARE
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PAGER_SIM_DECLARE(name, parameter) PAGER_SIM_EXPORT wddm::Status name(wddm::parameter);
PAGER_WDDM_CALLS(PAGER_SIM_DECLARE)
#undef PAGER_SIM_DECLARE
PAGER_SIM_EXPORT Result cuGetProcAddress(const char* name, void** function, int version,
                                         uint64_t flags);
PAGER_SIM_EXPORT Result cuGetProcAddress_v2(const char* name, void** function, int version,
                                            uint64_t flags, int* status);
}
#endif

}  // namespace libpager::sim
