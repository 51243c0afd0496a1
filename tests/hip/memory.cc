// The calls of the HIP runtime for tests that allocate, map and copy.
#include "tests/hip/cuda.h"

namespace libpager::hip {

struct Extent {
  size_t width;
  size_t height;
  size_t depth;
};

struct PitchedPointer {
  Pointer address;
  size_t pitch;
  size_t width;
  size_t height;
};

extern "C" {

FORWARD(hipMemGetInfo, cuMemGetInfo, (size_t* a, size_t* b), (a, b))
FORWARD(hipMalloc, cuMemAlloc, (Pointer * a, size_t b), (a, b))
FORWARD(hipFree, cuMemFree, (Pointer a), (a))
FORWARD(hipMemAddressReserve, cuMemAddressReserve,
        (Pointer * a, size_t b, size_t c, Pointer d, Flags e), (a, b, c, d, e))
FORWARD(hipMemAddressFree, cuMemAddressFree, (Pointer a, size_t b), (a, b))
FORWARD(hipMemCreate, cuMemCreate,
        (MemoryHandle * a, size_t b, const AllocationProperties* c, Flags d), (a, b, c, d))
FORWARD(hipMemRelease, cuMemRelease, (MemoryHandle a), (a))
FORWARD(hipMemMap, cuMemMap, (Pointer a, size_t b, size_t c, MemoryHandle d, Flags e),
        (a, b, c, d, e))
FORWARD(hipMemSetAccess, cuMemSetAccess,
        (Pointer a, size_t b, const AccessDescription* c, size_t d), (a, b, c, d))
FORWARD(hipMemUnmap, cuMemUnmap, (Pointer a, size_t b), (a, b))
FORWARD(hipHostMalloc, cuMemHostAlloc, (void** a, size_t b, unsigned c), (a, b, c))
FORWARD(hipHostFree, cuMemFreeHost, (void* a), (a))
FORWARD(hipHostRegister, cuMemHostRegister, (void* a, size_t b, unsigned c), (a, b, c))
FORWARD(hipHostUnregister, cuMemHostUnregister, (void* a), (a))
FORWARD(hipHostGetDevicePointer, cuMemHostGetDevicePointer, (Pointer * a, void* b, unsigned c),
        (a, b, c))
FORWARD(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync, (Pointer a, const void* b, size_t c, StreamHandle d),
        (a, b, c, d))
FORWARD(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync, (void* a, Pointer b, size_t c, StreamHandle d),
        (a, b, c, d))
FORWARD(hipExtMallocWithFlags, cuMemAlloc, (Pointer * a, size_t b, unsigned /*flags*/), (a, b))
FORWARD(hipMallocManaged, cuMemAllocManaged, (Pointer * a, size_t b, unsigned c), (a, b, c))
FORWARD(hipMallocPitch, cuMemAllocPitch, (Pointer * a, size_t* b, size_t c, size_t d),
        (a, b, c, d, 4))
FORWARD(hipMemAllocPitch, cuMemAllocPitch, (Pointer * a, size_t* b, size_t c, size_t d, unsigned e),
        (a, b, c, d, e))
FORWARD(hipMallocAsync, cuMemAllocAsync, (Pointer * a, size_t b, StreamHandle c), (a, b, c))
FORWARD(hipMallocFromPoolAsync, cuMemAllocFromPoolAsync,
        (Pointer * a, size_t b, Pool c, StreamHandle d), (a, b, c, d))
FORWARD(hipFreeAsync, cuMemFreeAsync, (Pointer a, StreamHandle b), (a, b))
FORWARD(hipMemPoolCreate, cuMemPoolCreate, (Pool * a, const PoolProperties* b), (a, b))
FORWARD(hipMemPoolDestroy, cuMemPoolDestroy, (Pool a), (a))
FORWARD(hipMemPoolTrimTo, cuMemPoolTrimTo, (Pool a, size_t b), (a, b))
FORWARD(hipDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, (Pool * a, int b), (a, b))
FORWARD(hipMemRetainAllocationHandle, cuMemRetainAllocationHandle, (MemoryHandle * a, void* b),
        (a, b))
FORWARD(hipMemGetAllocationPropertiesFromHandle, cuMemGetAllocationPropertiesFromHandle,
        (AllocationProperties * a, MemoryHandle b), (a, b))
FORWARD(hipMemExportToShareableHandle, cuMemExportToShareableHandle,
        (void* a, MemoryHandle b, int c, Flags d), (a, b, c, d))
FORWARD(hipMemGetAddressRange, cuMemGetAddressRange, (Pointer * a, size_t* b, Pointer c), (a, b, c))
FORWARD(hipIpcGetMemHandle, cuIpcGetMemHandle, (IpcHandle * a, Pointer b), (a, b))
FORWARD(hipMemcpy, cuMemcpy, (Pointer a, Pointer b, size_t c, int /*kind*/), (a, b, c))
FORWARD(hipMemcpyAsync, cuMemcpyAsync,
        (Pointer a, Pointer b, size_t c, int /*kind*/, StreamHandle d), (a, b, c, d))
FORWARD(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync, (Pointer a, Pointer b, size_t c, StreamHandle d),
        (a, b, c, d))
FORWARD(hipMemset, cuMemsetD8, (Pointer a, int b, size_t c), (a, b, c))
FORWARD(hipMemsetAsync, cuMemsetD8Async, (Pointer a, int b, size_t c, StreamHandle d), (a, b, c, d))

PAGER_SIM_EXPORT Result hipMalloc3D(PitchedPointer* pitched, Extent extent) {
  if (pitched == nullptr) return Note(kInvalidValue);
  if (extent.depth != 0 && extent.height > SIZE_MAX / extent.depth) return Note(kOutOfMemory);
  const size_t rows = extent.height * extent.depth;
  *pitched = {.width = extent.width, .height = extent.height};
  return hipMallocPitch(&pitched->address, &pitched->pitch, extent.width, rows);
}

}  // extern "C"

}  // namespace libpager::hip
