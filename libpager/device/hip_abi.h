// Where the HIP runtime's ABI differs from cuda_abi.h.
#pragma once

#include "libpager/device/cuda_abi.h"

namespace libpager::hip {

using cuda::Result;

// As hipRuntimeGetVersion gives it.
constexpr int Version(int major, int minor) { return major * 10'000'000 + minor * 100'000; }

inline constexpr int kFirstWithOurProperties = Version(5, 7);  // 5.2 orders their fields otherwise.
inline constexpr int kFirstWithVirtualMemory = Version(6, 1);  // Before it, the calls are stubs.

// By its name a context was destroyed, but HIP says so of a stream that it does not know.
inline constexpr Result kUnknownStream = 709;

inline constexpr int kAttributeIntegrated = 16;
inline constexpr int kAttributeVirtualMemory = 89;
constexpr unsigned MemoryTypeHost(int version) { return version < Version(6, 0) ? 0 : 1; }

// hipDeviceProp_t, as hipGetDevicePropertiesR0600 fills it. HIP 5 has no such call.
struct alignas(8) DeviceProperties {
  char name[256];
  cuda::Uuid uuid;
  char luid[8];
  char rest[1192];
};
using GetDeviceProperties = Result (*)(DeviceProperties*, int);

// X(name, result, parameters), for calls that have no twin in CUDA's driver.
#define PAGER_HIP_ONLY(X)                            \
  X(hipGetErrorName, const char*, (Result))          \
  X(hipGetLastError, Result, ())                     \
  X(hipPeekAtLastError, Result, ())                  \
  X(hipDeviceGetPCIBusId, Result, (char*, int, int)) \
  X(hipGetDevice, Result, (int*))                    \
  X(hipSetDevice, Result, (int))

}  // namespace libpager::hip
