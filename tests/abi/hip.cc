// Compiles only if our declarations of the HIP runtime's ABI agree with its header, of any version.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include "libpager/device/hip_abi.h"
#include "libpager/preload/abi.h"
#include "tests/abi/alike.h"

namespace libpager::cuda {

#define CHECK_CALL(name, version, parameters, hip_name) \
  static_assert(CalledAlike(std::add_pointer_t<Result parameters>{}, &::hip_name));
#define CHECK_OWN(name, result, parameters) \
  static_assert(CalledAlike(std::add_pointer_t<result parameters>{}, &::name));
PAGER_GPU_REQUIRED(CHECK_CALL)
PAGER_HIP_ONLY(CHECK_OWN)
#if HIP_VERSION >= 70100000
PAGER_GPU_OPTIONAL(CHECK_CALL)
#endif

static_assert(HIP_VERSION - HIP_VERSION_PATCH ==
              hip::Version(HIP_VERSION_MAJOR, HIP_VERSION_MINOR));
CHECK_VALUE(kSuccess, hipSuccess)
CHECK_VALUE(kInvalidValue, hipErrorInvalidValue)
CHECK_VALUE(kOutOfMemory, hipErrorOutOfMemory)
CHECK_VALUE(kDeinitialized, hipErrorDeinitialized)
CHECK_VALUE(kNotSupported, hipErrorNotSupported)
CHECK_VALUE(kNotReady, hipErrorNotReady)
CHECK_VALUE(214, hipErrorECCNotCorrectable)
CHECK_VALUE(700, hipErrorIllegalAddress)
CHECK_VALUE(702, hipErrorLaunchTimeOut)
CHECK_VALUE(hip::kUnknownStream, hipErrorContextIsDestroyed)
CHECK_VALUE(710, hipErrorAssert)
CHECK_VALUE(719, hipErrorLaunchFailure)
CHECK_VALUE(hip::kAttributeIntegrated, hipDeviceAttributeIntegrated)
CHECK_VALUE(hip::MemoryTypeHost(HIP_VERSION), hipMemoryTypeHost)
CHECK_VALUE(kPointerRangeStart, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR)
CHECK_VALUE(kPointerRangeSize, HIP_POINTER_ATTRIBUTE_RANGE_SIZE)
CHECK_VALUE(kPointerMemoryType, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE)
CHECK_VALUE(kStreamNonBlocking, hipStreamNonBlocking)
CHECK_VALUE(kEventDisableTiming, hipEventDisableTiming)
CHECK_VALUE(kHostDeviceMap, hipHostMallocMapped)
CHECK_VALUE(kHostDeviceMap, hipHostRegisterMapped)
CHECK_VALUE(kCaptureStatusNone, hipStreamCaptureStatusNone)
CHECK_VALUE(kCaptureModeRelaxed, hipStreamCaptureModeRelaxed)
CHECK_FIELD(Uuid, bytes, hipUUID, bytes)

static_assert((HIP_VERSION >= hip::kFirstWithOurProperties) ==
              (offsetof(AllocationProperties, location) ==
               offsetof(hipMemAllocationProp, location)));

#if HIP_VERSION >= 60000000
static_assert(sizeof(hip::DeviceProperties) == sizeof(hipDeviceProp_tR0600));
static_assert(offsetof(hip::DeviceProperties, luid) == offsetof(hipDeviceProp_tR0600, luid));
#endif

#if HIP_VERSION >= 50700000
CHECK_VALUE(hip::kAttributeVirtualMemory, hipDeviceAttributeVirtualMemoryManagementSupported)
CHECK_VALUE(kHostRegisterReadOnly, hipHostRegisterReadOnly)
CHECK_VALUE(kAllocationPinned, hipMemAllocationTypePinned)
CHECK_VALUE(kLocationDevice, hipMemLocationTypeDevice)
CHECK_VALUE(kAccessReadWrite, hipMemAccessFlagsProtReadWrite)
CHECK_VALUE(kGranularityRecommended, hipMemAllocationGranularityRecommended)
CHECK_FIELD(Location, type, hipMemLocation, type)
CHECK_FIELD(Location, id, hipMemLocation, id)
CHECK_FIELD(AllocationProperties, type, hipMemAllocationProp, type)
CHECK_FIELD(AllocationProperties, handle_types, hipMemAllocationProp, requestedHandleType)
CHECK_FIELD(AllocationProperties, win32_metadata, hipMemAllocationProp, win32HandleMetaData)
CHECK_FIELD(AccessDescription, location, hipMemAccessDesc, location)
CHECK_FIELD(AccessDescription, flags, hipMemAccessDesc, flags)
#endif

}  // namespace libpager::cuda

namespace libpager::preload {

CHECK_VALUE(kNotFound, hipErrorNotFound)
CHECK_VALUE(kPeerAccessUnsupported, hipErrorPeerAccessUnsupported)
CHECK_VALUE(kCaptureUnmatched, hipErrorStreamCaptureUnmatched)
CHECK_VALUE(kCaptureWrongThread, hipErrorStreamCaptureWrongThread)
CHECK_VALUE(kPointerDevice, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
CHECK_VALUE(hip::MemoryTypeHost(HIP_VERSION) + 1, hipMemoryTypeDevice)
CHECK_START(PoolProperties, location, hipMemPoolProps, location)
CHECK_START(HipPointerAttributes, device, hipPointerAttribute_t, device)
CHECK_FIELD(HipExtent, depth, hipExtent, depth)
CHECK_FIELD(HipPitchedPointer, pitch, hipPitchedPtr, pitch)
CHECK_FIELD(HipPitchedPointer, height, hipPitchedPtr, ysize)
#if HIP_VERSION >= 60000000
CHECK_VALUE(kAllocationNode, hipGraphNodeTypeMemAlloc)
CHECK_START(HipDeviceProperties6, total, hipDeviceProp_t, totalGlobalMem)
#else
CHECK_START(HipDeviceProperties5, total, hipDeviceProp_t, totalGlobalMem)
#endif
#if HIP_VERSION >= 70100000
CHECK_VALUE(kLocationHost, hipMemLocationTypeHost)
CHECK_VALUE(kLocationHostNode, hipMemLocationTypeHostNuma)
#endif

}  // namespace libpager::preload

int main() {}
