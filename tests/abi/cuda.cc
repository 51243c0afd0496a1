// Compiles only if our declarations of the CUDA driver's ABI agree with cuda.h.
#include <cudaTypedefs.h>

#include "libpager/preload/abi.h"
#include "tests/abi/alike.h"
#include "tests/sim/driver.h"

namespace libpager::sim {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_CALL(name, version, parameters, hip_name) \
  static_assert(CalledAlike(std::add_pointer_t<Result parameters>{}, PFN_##name##_v##version{}));
// NOLINTEND(bugprone-macro-parentheses)
PAGER_SIM_CALLS(CHECK_CALL)
#if CUDA_VERSION >= 13000
PAGER_SIM_LATER_CALLS(CHECK_CALL)
CHECK_VALUE(kAttributeHostNodeVirtualMemory,
            CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
CHECK_VALUE(kAttributeHostVirtualMemory,
            CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
#endif
static_assert(CalledAlike(GetProcAddress{}, PFN_cuGetProcAddress_v11030{}));

#define CHECK_ERROR(name, driver_name, value) CHECK_VALUE(name, CUDA_ERROR_##driver_name)
PAGER_SIM_ERRORS(CHECK_ERROR)
CHECK_VALUE(kSuccess, CUDA_SUCCESS)
CHECK_VALUE(kInvalidValue, CUDA_ERROR_INVALID_VALUE)
CHECK_VALUE(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY)
CHECK_VALUE(kDeinitialized, CUDA_ERROR_DEINITIALIZED)
CHECK_VALUE(kNotSupported, CUDA_ERROR_NOT_SUPPORTED)
CHECK_VALUE(kInvalidContext, CUDA_ERROR_INVALID_CONTEXT)
CHECK_VALUE(kContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED)
CHECK_VALUE(kNotReady, CUDA_ERROR_NOT_READY)
CHECK_VALUE(kAttributeIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED)
CHECK_VALUE(kAttributeTcc, CU_DEVICE_ATTRIBUTE_TCC_DRIVER)
CHECK_VALUE(kGranularityRecommended, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
CHECK_VALUE(kAttributeVirtualMemory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
CHECK_VALUE(kAttributeRegistration, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)
CHECK_VALUE(kAttributeReadOnlyRegistration, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)
CHECK_VALUE(kPointerRangeStart, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
CHECK_VALUE(kPointerRangeSize, CU_POINTER_ATTRIBUTE_RANGE_SIZE)
CHECK_VALUE(kPointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
CHECK_VALUE(kMemoryTypeHost, CU_MEMORYTYPE_HOST)
CHECK_VALUE(kMemoryTypeDevice, CU_MEMORYTYPE_DEVICE)
CHECK_VALUE(kStreamNonBlocking, CU_STREAM_NON_BLOCKING)
CHECK_VALUE(kEventDisableTiming, CU_EVENT_DISABLE_TIMING)
CHECK_VALUE(kHostDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP)
CHECK_VALUE(kHostDeviceMap, CU_MEMHOSTREGISTER_DEVICEMAP)
CHECK_VALUE(kHostRegisterReadOnly, CU_MEMHOSTREGISTER_READ_ONLY)
CHECK_VALUE(kCaptureStatusNone, CU_STREAM_CAPTURE_STATUS_NONE)
CHECK_VALUE(kCaptureStatusActive, CU_STREAM_CAPTURE_STATUS_ACTIVE)
CHECK_VALUE(kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED)
CHECK_VALUE(kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED)
CHECK_VALUE(kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE)
CHECK_VALUE(kAccessRead, CU_MEM_ACCESS_FLAGS_PROT_READ)
CHECK_VALUE(kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
CHECK_VALUE(kGranularityMinimum, CU_MEM_ALLOC_GRANULARITY_MINIMUM)
CHECK_VALUE(kLookUpPerThread, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
CHECK_VALUE(kLocatedOnHost, CU_MEM_LOCATION_TYPE_HOST)
CHECK_VALUE(kLocatedOnHostNode, CU_MEM_LOCATION_TYPE_HOST_NUMA)
CHECK_VALUE(kShareByDescriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
CHECK_VALUE(kPointerOwner, CU_POINTER_ATTRIBUTE_CONTEXT)
CHECK_VALUE(kPointerOnDevice, CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
CHECK_VALUE(kPointerOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
CHECK_VALUE(kAttributeSharesByDescriptor,
            CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
CHECK_VALUE(kAttributeRdmaOfHandles, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)
CHECK_VALUE(kAttributePools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
CHECK_VALUE(kAttributeHostNode, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)

CHECK_FIELD(PoolProperties, location, CUmemPoolProps, location)
CHECK_FIELD(LaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes)
CHECK_FIELD(LaunchConfig, stream, CUlaunchConfig, hStream)
CHECK_FIELD(IpcHandle, bytes, CUipcMemHandle, reserved)
CHECK_FIELD(Uuid, bytes, CUuuid, bytes)
CHECK_FIELD(Location, type, CUmemLocation, type)
CHECK_FIELD(Location, id, CUmemLocation, id)
CHECK_FIELD(AllocationProperties, type, CUmemAllocationProp, type)
CHECK_FIELD(AllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes)
CHECK_FIELD(AllocationProperties, location, CUmemAllocationProp, location)
CHECK_FIELD(AllocationProperties, win32_metadata, CUmemAllocationProp, win32HandleMetaData)
CHECK_FIELD(AllocationProperties, flags, CUmemAllocationProp, allocFlags)
CHECK_FIELD(AccessDescription, location, CUmemAccessDesc, location)
CHECK_FIELD(AccessDescription, flags, CUmemAccessDesc, flags)

}  // namespace libpager::sim

namespace libpager::preload {

CHECK_VALUE(kNotFound, CUDA_ERROR_NOT_FOUND)
CHECK_VALUE(kPeerAccessUnsupported, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
CHECK_VALUE(kCaptureUnmatched, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED)
CHECK_VALUE(kCaptureWrongThread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
CHECK_VALUE(kUnknownError, CUDA_ERROR_UNKNOWN)
CHECK_VALUE(kLocationHost, CU_MEM_LOCATION_TYPE_HOST)
CHECK_VALUE(kLocationHostNode, CU_MEM_LOCATION_TYPE_HOST_NUMA)
CHECK_VALUE(kPointerContext, CU_POINTER_ATTRIBUTE_CONTEXT)
CHECK_VALUE(kPointerDevice, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
CHECK_VALUE(kLookUpPerThread, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
CHECK_VALUE(kPerThreadStream, sim::kPerThreadStream)
CHECK_VALUE(kLaunchBuffer, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
CHECK_VALUE(kLaunchBufferSize, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
CHECK_VALUE(kAttributeRdmaOfHandles, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)
CHECK_VALUE(kAttributeRdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)
CHECK_VALUE(kAllocationNode, CU_GRAPH_NODE_TYPE_MEM_ALLOC)
CHECK_VALUE(offsetof(CUgraphNodeParams, type), 0)
CHECK_FIELD(ArrayMapping, handle, CUarrayMapInfo, memHandle)
CHECK_START(PoolProperties, handle_types, CUmemPoolProps, handleTypes)
CHECK_START(PoolProperties, location, CUmemPoolProps, location)
CHECK_START(LaunchConfig, stream, CUlaunchConfig, hStream)

}  // namespace libpager::preload

// These two are casts, which no constant expression may hold.
int main() {
  const bool alike =
      reinterpret_cast<uintptr_t>(CU_STREAM_LEGACY) == libpager::sim::kLegacyStream &&
      reinterpret_cast<uintptr_t>(CU_STREAM_PER_THREAD) == libpager::sim::kPerThreadStream;
  return alike ? 0 : 1;
}
