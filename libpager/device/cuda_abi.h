// The part of the CUDA driver's ABI that we use, so that building needs no toolkit. HIP has the
// same types and values, but for those in hip_abi.h. A test checks both against the vendors'
// headers.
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
using StreamCallback = void (*)(StreamHandle, Result, void*);

inline constexpr Result kSuccess = 0;
inline constexpr Result kInvalidValue = 1;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kDeinitialized = 4;
inline constexpr Result kInvalidContext = 201;
inline constexpr Result kNotReady = 600;
inline constexpr Result kContextIsDestroyed = 709;
inline constexpr Result kNotSupported = 801;

inline constexpr int kAttributeIntegrated = 18;
inline constexpr int kAttributeTcc = 35;
inline constexpr int kAttributeRegistration = 99;
inline constexpr int kAttributeVirtualMemory = 102;
inline constexpr int kAttributeSharesByDescriptor = 103;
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
inline constexpr int kShareByDescriptor = 1;
inline constexpr int kAccessRead = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kGranularityMinimum = 0;
inline constexpr int kGranularityRecommended = 1;

struct Uuid {
  unsigned char bytes[16];
};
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

// X(name, version of its signature, parameters, HIP's name for it). All return Result.
#define PAGER_GPU_REQUIRED(X)                                                                      \
  X(cuInit, 2000, (unsigned), hipInit)                                                             \
  X(cuDriverGetVersion, 2020, (int*), hipRuntimeGetVersion)                                        \
  X(cuDeviceGetCount, 2000, (int*), hipGetDeviceCount)                                             \
  X(cuDeviceGet, 2000, (int*, int), hipDeviceGet)                                                  \
  X(cuDeviceGetName, 2000, (char*, int, int), hipDeviceGetName)                                    \
  X(cuDeviceGetUuid, 11040, (Uuid*, int), hipDeviceGetUuid)                                        \
  X(cuDeviceGetAttribute, 2000, (int*, int, int), hipDeviceGetAttribute)                           \
  X(cuThreadExchangeStreamCaptureMode, 10010, (int*), hipThreadExchangeStreamCaptureMode)          \
  X(cuMemGetInfo, 3020, (size_t*, size_t*), hipMemGetInfo)                                         \
  X(cuMemAlloc, 3020, (Pointer*, size_t), hipMalloc)                                               \
  X(cuMemFree, 3020, (Pointer), hipFree)                                                           \
  X(cuMemGetAllocationGranularity, 10020, (size_t*, const AllocationProperties*, int),             \
    hipMemGetAllocationGranularity)                                                                \
  X(cuMemAddressReserve, 10020, (Pointer*, size_t, size_t, Pointer, unsigned long long),           \
    hipMemAddressReserve)                                                                          \
  X(cuMemAddressFree, 10020, (Pointer, size_t), hipMemAddressFree)                                 \
  X(cuMemCreate, 10020, (MemoryHandle*, size_t, const AllocationProperties*, unsigned long long),  \
    hipMemCreate)                                                                                  \
  X(cuMemRelease, 10020, (MemoryHandle), hipMemRelease)                                            \
  X(cuMemMap, 10020, (Pointer, size_t, size_t, MemoryHandle, unsigned long long), hipMemMap)       \
  X(cuMemSetAccess, 10020, (Pointer, size_t, const AccessDescription*, size_t), hipMemSetAccess)   \
  X(cuMemUnmap, 10020, (Pointer, size_t), hipMemUnmap)                                             \
  X(cuMemHostAlloc, 2020, (void**, size_t, unsigned), hipHostMalloc)                               \
  X(cuMemFreeHost, 2000, (void*), hipHostFree)                                                     \
  X(cuMemHostRegister, 6050, (void*, size_t, unsigned), hipHostRegister)                           \
  X(cuMemHostUnregister, 4000, (void*), hipHostUnregister)                                         \
  X(cuMemHostGetDevicePointer, 3020, (Pointer*, void*, unsigned), hipHostGetDevicePointer)         \
  X(cuPointerGetAttributes, 7000, (unsigned, int*, void**, Pointer), hipDrvPointerGetAttributes)   \
  X(cuMemcpyHtoDAsync, 3020, (Pointer, const void*, size_t, StreamHandle), hipMemcpyHtoDAsync)     \
  X(cuMemcpyDtoHAsync, 3020, (void*, Pointer, size_t, StreamHandle), hipMemcpyDtoHAsync)           \
  X(cuMemcpyDtoDAsync, 3020, (Pointer, Pointer, size_t, StreamHandle), hipMemcpyDtoDAsync)         \
  X(cuStreamCreate, 2000, (StreamHandle*, unsigned), hipStreamCreateWithFlags)                     \
  X(cuStreamDestroy, 4000, (StreamHandle), hipStreamDestroy)                                       \
  X(cuStreamQuery, 2000, (StreamHandle), hipStreamQuery)                                           \
  X(cuStreamIsCapturing, 10000, (StreamHandle, int*), hipStreamIsCapturing)                        \
  X(cuStreamWaitEvent, 3020, (StreamHandle, EventHandle, unsigned), hipStreamWaitEvent)            \
  X(cuStreamAddCallback, 5000, (StreamHandle, StreamCallback, void*, unsigned),                    \
    hipStreamAddCallback)                                                                          \
  X(cuEventCreate, 2000, (EventHandle*, unsigned), hipEventCreateWithFlags)                        \
  X(cuEventDestroy, 4000, (EventHandle), hipEventDestroy)                                          \
  X(cuEventRecord, 2000, (EventHandle, StreamHandle), hipEventRecord)                              \
  X(cuEventQuery, 2000, (EventHandle), hipEventQuery)                                              \
  X(cuEventElapsedTime, 2000, (float*, EventHandle, EventHandle), hipEventElapsedTime)             \
  X(cuModuleLoadData, 2000, (Module*, const void*), hipModuleLoadData)                             \
  X(cuModuleUnload, 2000, (Module), hipModuleUnload)                                               \
  X(cuModuleGetFunction, 2000, (Function*, Module, const char*), hipModuleGetFunction)             \
  X(cuLaunchKernel, 4000,                                                                          \
    (Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, StreamHandle, \
     void**, void**),                                                                              \
    hipModuleLaunchKernel)

#define PAGER_GPU_OPTIONAL(X) \
  X(cuStreamGetId, 12000, (StreamHandle, unsigned long long*), hipStreamGetId)

// The same, for sharing memory between processes, which is left untried on HIP.
#define PAGER_GPU_SHARING(X)                                                               \
  X(cuMemExportToShareableHandle, 10020, (void*, MemoryHandle, int, unsigned long long), ) \
  X(cuMemImportFromShareableHandle, 10020, (MemoryHandle*, void*, int), )

// The same, for calls that have no twin in HIP.
#define PAGER_CUDA_ONLY(X)                             \
  X(cuGetErrorName, 6000, (Result, const char**), )    \
  X(cuDevicePrimaryCtxRetain, 7000, (Context*, int), ) \
  X(cuDevicePrimaryCtxRelease, 11000, (int), )         \
  X(cuCtxGetCurrent, 4000, (Context*), )               \
  X(cuCtxGetDevice, 2000, (int*), )                    \
  X(cuCtxPushCurrent, 4000, (Context), )               \
  X(cuCtxPopCurrent, 4000, (Context*), )

// Likewise, but only Windows' drivers need have them.
#define PAGER_CUDA_WDDM(X) X(cuDeviceGetLuid, 10000, (char*, unsigned*, int), )

// The one symbol that we look up by name. It gives all the others.
using GetProcAddress = Result (*)(const char* name, void** function, int version, uint64_t flags);

}  // namespace libpager::cuda
