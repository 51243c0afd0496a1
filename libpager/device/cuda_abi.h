// The part of the CUDA driver's ABI that we use, so that building needs no toolkit. A test checks
// it against cuda.h where that is installed.
#pragma once

#include <cstddef>
#include <cstdint>

namespace libpager::cuda {

using Result = int;
using Pointer = unsigned long long;
using MemoryHandle = unsigned long long;
using Context = void*;
using StreamHandle = void*;
using EventHandle = void*;
using Module = void*;
using Function = void*;

inline constexpr Result kSuccess = 0;
inline constexpr Result kInvalidValue = 1;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kDeinitialized = 4;
inline constexpr Result kNotReady = 600;

inline constexpr int kAttributeVirtualMemory = 102;
inline constexpr int kAttributeReadOnlyRegistration = 113;
inline constexpr int kPointerRangeStart = 11;
inline constexpr int kPointerRangeSize = 12;
inline constexpr int kPointerMemoryType = 2;
inline constexpr unsigned kMemoryTypeHost = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostDeviceMap = 2;
inline constexpr unsigned kHostRegisterReadOnly = 8;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kGranularityMinimum = 0;

struct Location {
  int type;
  int id;
};
struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_metadata;
  uint64_t flags;
};
struct AccessDescription {
  Location location;
  int flags;
};

// X(name, version of its signature, parameters). All return Result.
#define PAGER_CUDA_REQUIRED(X)                                                                     \
  X(cuInit, 2000, (unsigned))                                                                      \
  X(cuGetErrorName, 6000, (Result, const char**))                                                  \
  X(cuDeviceGetCount, 2000, (int*))                                                                \
  X(cuDeviceGet, 2000, (int*, int))                                                                \
  X(cuDeviceGetName, 2000, (char*, int, int))                                                      \
  X(cuDeviceGetAttribute, 2000, (int*, int, int))                                                  \
  X(cuDevicePrimaryCtxRetain, 7000, (Context*, int))                                               \
  X(cuDevicePrimaryCtxRelease, 11000, (int))                                                       \
  X(cuCtxGetCurrent, 4000, (Context*))                                                             \
  X(cuCtxGetDevice, 2000, (int*))                                                                  \
  X(cuCtxPushCurrent, 4000, (Context))                                                             \
  X(cuCtxPopCurrent, 4000, (Context*))                                                             \
  X(cuThreadExchangeStreamCaptureMode, 10010, (int*))                                              \
  X(cuMemGetInfo, 3020, (size_t*, size_t*))                                                        \
  X(cuMemGetAllocationGranularity, 10020, (size_t*, const AllocationProperties*, int))             \
  X(cuMemAddressReserve, 10020, (Pointer*, size_t, size_t, Pointer, unsigned long long))           \
  X(cuMemAddressFree, 10020, (Pointer, size_t))                                                    \
  X(cuMemCreate, 10020, (MemoryHandle*, size_t, const AllocationProperties*, unsigned long long))  \
  X(cuMemRelease, 10020, (MemoryHandle))                                                           \
  X(cuMemMap, 10020, (Pointer, size_t, size_t, MemoryHandle, unsigned long long))                  \
  X(cuMemSetAccess, 10020, (Pointer, size_t, const AccessDescription*, size_t))                    \
  X(cuMemUnmap, 10020, (Pointer, size_t))                                                          \
  X(cuMemHostAlloc, 2020, (void**, size_t, unsigned))                                              \
  X(cuMemFreeHost, 2000, (void*))                                                                  \
  X(cuMemHostRegister, 6050, (void*, size_t, unsigned))                                            \
  X(cuMemHostUnregister, 4000, (void*))                                                            \
  X(cuMemHostGetDevicePointer, 3020, (Pointer*, void*, unsigned))                                  \
  X(cuPointerGetAttributes, 7000, (unsigned, int*, void**, Pointer))                               \
  X(cuMemcpyHtoDAsync, 3020, (Pointer, const void*, size_t, StreamHandle))                         \
  X(cuMemcpyDtoHAsync, 3020, (void*, Pointer, size_t, StreamHandle))                               \
  X(cuStreamCreate, 2000, (StreamHandle*, unsigned))                                               \
  X(cuStreamDestroy, 4000, (StreamHandle))                                                         \
  X(cuStreamIsCapturing, 10000, (StreamHandle, int*))                                              \
  X(cuStreamWaitEvent, 3020, (StreamHandle, EventHandle, unsigned))                                \
  X(cuEventCreate, 2000, (EventHandle*, unsigned))                                                 \
  X(cuEventDestroy, 4000, (EventHandle))                                                           \
  X(cuEventRecord, 2000, (EventHandle, StreamHandle))                                              \
  X(cuEventQuery, 2000, (EventHandle))                                                             \
  X(cuModuleLoadData, 2000, (Module*, const void*))                                                \
  X(cuModuleUnload, 2000, (Module))                                                                \
  X(cuModuleGetFunction, 2000, (Function*, Module, const char*))                                   \
  X(cuLaunchKernel, 4000,                                                                          \
    (Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, StreamHandle, \
     void**, void**))

#define PAGER_CUDA_OPTIONAL(X) X(cuStreamGetId, 12000, (StreamHandle, unsigned long long*))

// The one symbol that we look up by name. It gives all the others.
using GetProcAddress = Result (*)(const char* name, void** function, int version, uint64_t flags);

}  // namespace libpager::cuda
