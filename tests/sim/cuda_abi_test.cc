// Holds our declarations of the driver's ABI against the toolkit's, while compiling.
#include <gtest/gtest.h>

#ifdef PAGER_HAVE_CUDA_TOOLKIT

#include <cudaTypedefs.h>

#include <type_traits>

#include "tests/sim/driver.h"

namespace libpager::sim {
namespace {

template <typename Ours, typename Theirs>
constexpr bool PassedAlike() {
  // We spell typed handles as void*, and enumerations as int.
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (!std::is_pointer_v<Ours>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else {
    using OurTarget = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<OurTarget> || std::is_function_v<OurTarget>) {
      return true;
    } else {
      return PassedAlike<OurTarget, std::remove_pointer_t<Theirs>>();
    }
  }
}

// A difference in arity does not compile.
template <typename... Ours, typename... Theirs>
constexpr bool CalledAlike(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return (PassedAlike<Ours, Theirs>() && ...);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_CALL(name, version, parameters) \
  static_assert(CalledAlike(std::add_pointer_t<Result parameters>{}, PFN_##name##_v##version{}));
// NOLINTEND(bugprone-macro-parentheses)
PAGER_SIM_CALLS(CHECK_CALL)
static_assert(CalledAlike(GetProcAddress{}, PFN_cuGetProcAddress_v11030{}));

#define CHECK_VALUE(ours, theirs) static_assert(int64_t{ours} == int64_t{theirs});
#define CHECK_ERROR(name, driver_name, value) CHECK_VALUE(name, CUDA_ERROR_##driver_name)
PAGER_SIM_ERRORS(CHECK_ERROR)
CHECK_VALUE(kSuccess, CUDA_SUCCESS)
CHECK_VALUE(kInvalidValue, CUDA_ERROR_INVALID_VALUE)
CHECK_VALUE(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY)
CHECK_VALUE(kDeinitialized, CUDA_ERROR_DEINITIALIZED)
CHECK_VALUE(kNotReady, CUDA_ERROR_NOT_READY)
CHECK_VALUE(kAttributeVirtualMemory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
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

#define CHECK_FIELD(Ours, ours, Theirs, theirs)                     \
  static_assert(sizeof(Ours) == sizeof(Theirs) &&                   \
                offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs));
CHECK_FIELD(Location, type, CUmemLocation, type)
CHECK_FIELD(Location, id, CUmemLocation, id)
CHECK_FIELD(AllocationProperties, type, CUmemAllocationProp, type)
CHECK_FIELD(AllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes)
CHECK_FIELD(AllocationProperties, location, CUmemAllocationProp, location)
CHECK_FIELD(AllocationProperties, win32_metadata, CUmemAllocationProp, win32HandleMetaData)
CHECK_FIELD(AllocationProperties, flags, CUmemAllocationProp, allocFlags)
CHECK_FIELD(AccessDescription, location, CUmemAccessDesc, location)
CHECK_FIELD(AccessDescription, flags, CUmemAccessDesc, flags)

// These two are casts, which no constant expression may hold.
TEST(CudaAbiTest, MatchesTheToolkit) {
  EXPECT_EQ(reinterpret_cast<uintptr_t>(CU_STREAM_LEGACY), kLegacyStream);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(CU_STREAM_PER_THREAD), kPerThreadStream);
}

}  // namespace
}  // namespace libpager::sim

#else

TEST(CudaAbiTest, MatchesTheToolkit) {
  GTEST_SKIP() << "no cuda.h of version 12 or later in $CUDA_HOME or /usr/local/cuda";
}

#endif
