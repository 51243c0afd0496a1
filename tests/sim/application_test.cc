// The calls that applications make and the product does not.
#include "tests/sim/fixture.h"
#include "tests/sim/system.h"

namespace libpager::sim {
namespace {

constexpr AllocationProperties kOnHostNode0{kAllocationPinned, 0, {kLocatedOnHostNode, 0}};

class ApplicationTest : public SimTest {
 protected:
  static void* LookUp(const char* name, int version, uint64_t flags = 0) {
    void* function = nullptr;
    EXPECT_OK(cuGetProcAddress(name, &function, version, flags));
    return function;
  }

  static Function TouchKernel() {
    Module module = nullptr;
    Function function = nullptr;
    EXPECT_OK(cuModuleLoadData(&module, ".target sm_60"));
    EXPECT_OK(cuModuleGetFunction(&function, module, kTouchKernel));
    return function;
  }

  // The sum goes to the start of `neighbour`.
  Result Touch(Pointer from, uint64_t bytes, uint32_t passes, uint32_t flags) {
    void* arguments[] = {&from, &bytes, &neighbour, &passes, &flags};
    const LaunchConfig config{{1, 1, 1}, {1, 1, 1}, 0, a};
    return cuLaunchKernelEx(&config, TouchKernel(), arguments, nullptr);
  }

  void MapHostMemoryAtHole() {
    MemoryHandle handle = 0;
    EXPECT_OK(cuMemCreate(&handle, kPage, &kOnHostNode0, 0));
    Map(hole, handle);
    EXPECT_OK(cuMemRelease(handle));
  }

  static Bytes Fetch(Pointer address) {
    Bytes bytes(kPage);
    EXPECT_OK(cuMemcpy(reinterpret_cast<uintptr_t>(bytes.data()), address, kPage));
    return bytes;
  }
};

TEST_F(ApplicationTest, OneSignatureHasOneAddress) {
  EXPECT_EQ(LookUp("cuMemAlloc", 3020), FindInDriver("cuMemAlloc_v2"));
  EXPECT_EQ(LookUp("cuMemAlloc", 13000, kLookUpPerThread), LookUp("cuMemAlloc", 3020));
  EXPECT_EQ(LookUp("cuCtxDestroy", 2000), FindInDriver("cuCtxDestroy_v2"));
  EXPECT_EQ(LookUp("cuCtxCreate", 13000), FindInDriver("cuCtxCreate_v4"));
  EXPECT_EQ(LookUp("cuMemcpyHtoD", 13000, kLookUpPerThread), FindInDriver("cuMemcpyHtoD_v2_ptds"));
}

TEST_F(ApplicationTest, StreamZeroIsTheThreadsOwnInAPerThreadCall) {
  const auto get_id =
      reinterpret_cast<decltype(&cuStreamGetId)>(LookUp("cuStreamGetId", 13000, kLookUpPerThread));
  unsigned long long variant = 0;
  unsigned long long own = 0;
  unsigned long long legacy = 0;
  EXPECT_OK(get_id(nullptr, &variant));
  EXPECT_OK(cuStreamGetId(reinterpret_cast<void*>(kPerThreadStream), &own));
  EXPECT_OK(cuStreamGetId(nullptr, &legacy));
  EXPECT_EQ(variant, own);
  EXPECT_NE(variant, legacy);
}

TEST_F(ApplicationTest, HostLocatedMemoryTakesNoneOfTheDeviceAndIsJudged) {
  MapHostMemoryAtHole();
  EXPECT_EQ(std::tuple(DeviceBytes(), HostLocatedBytes()), std::tuple(2 * kPage, kPage));
  EXPECT_TRUE(IsOnHost(hole + 1));
  EXPECT_FALSE(IsOnHost(page));
  unsigned type = 0;
  EXPECT_OK(cuPointerGetAttribute(&type, kPointerMemoryType, hole));
  EXPECT_EQ(type, kMemoryTypeHost);

  EXPECT_OK(cuMemsetD8(page, 7, kPage));
  EXPECT_OK(cuMemcpyDtoD(hole, page, kPage));
  EXPECT_EQ(Fetch(hole), Bytes(kPage, 7));
  EXPECT_OK(Read(a, hole));
  EXPECT_OK(cuMemUnmap(hole, kPage));
  EXPECT_EQ(TakeOffences(), (Offences{Offence::kUnmapInUse, Offence::kReleaseInUse}));
  EXPECT_EQ(HostLocatedBytes(), 0U);
}

TEST_F(ApplicationTest, HostLocatedMemoryCanBeShortOrAbsent) {
  MemoryHandle handle = 0;
  Restart({.pinnable_bytes = 1 << 20});
  EXPECT_EQ(cuMemCreate(&handle, 1 << 20, &kOnHostNode0, 0), kOutOfMemory);
  Restart(Profile("v100"));
  EXPECT_EQ(cuMemCreate(&handle, kPage, &kOnHostNode0, 0), kInvalidValue);
}

TEST_F(ApplicationTest, HandlesAreRetainedWithTheirProperties) {
  AllocationProperties properties = kOnDevice0;
  properties.handle_types = kShareByDescriptor;
  MemoryHandle handle = 0;
  MemoryHandle again = 0;
  EXPECT_OK(cuMemCreate(&handle, kPage, &properties, 0));
  Map(hole, handle);
  EXPECT_OK(cuMemRetainAllocationHandle(&again, reinterpret_cast<void*>(hole + 1)));
  EXPECT_EQ(again, handle);
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_OK(cuMemGetAllocationPropertiesFromHandle(&(properties = {}), again));
  EXPECT_EQ(properties.handle_types, kShareByDescriptor);

  IpcHandle ipc{};
  EXPECT_EQ(cuIpcGetMemHandle(&ipc, hole), kInvalidValue);
  EXPECT_OK(cuMemRelease(again));
}

TEST_F(ApplicationTest, AFreeInStreamOrderMustFollowEveryUse) {
  for (const bool ordered : {true, false}) {
    Pointer address = 0;
    EXPECT_OK(cuMemAllocAsync(&address, kPage, a));
    EXPECT_OK(Read(a, address));
    if (ordered) Order(a, b);
    EXPECT_OK(cuMemFreeAsync(address, b));
    EXPECT_EQ(TakeOffences(), ordered ? Offences{} : Offences{Offence::kWriteAfterRead});
  }
  EXPECT_EQ(std::tuple(Live().device_allocations, DeviceWideWaits()), std::tuple(0U, 0U));
}

TEST_F(ApplicationTest, AResetFreesAllocationsAndKeepsRetains) {
  Pointer address = 0;
  size_t pitch = 0;
  unsigned flags = 0;
  int active = -1;
  EXPECT_OK(cuMemAllocPitch(&address, &pitch, 513, 2, 4));
  EXPECT_EQ(DeviceBytes(), 2 * kPage + 2 * pitch);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT_EQ(std::tuple(active, DeviceBytes(), Live().primary_retains),
            std::tuple(0, 2 * kPage, 1U));
  EXPECT_EQ(cuMemAlloc(&address, 1), kContextIsDestroyed);
}

TEST_F(ApplicationTest, TouchFollowsAPointerThatIsStillBeingWritten) {
  EXPECT_OK(cuMemsetD8Async(page, 1, kPage, a));
  EXPECT_OK(cuMemcpyHtoDAsync(neighbour + 8, &page, sizeof(page), a));
  EXPECT_OK(Touch(neighbour + 8, kPage, 1, kTouchIndirect | kTouchIncrement));
  ChecksumWord sum = 0;
  EXPECT_OK(cuMemcpyDtoHAsync(&sum, neighbour, sizeof(sum), a));
  EXPECT_EQ(sum, ExpectedChecksum(Bytes(kPage, 1).data(), kPage));
  EXPECT_EQ(Fetch(page), Bytes(kPage, 2));

  size_t offset = 0;
  size_t size = 0;
  EXPECT_OK(cuFuncGetParamInfo(TouchKernel(), 4, &offset, &size));
  EXPECT_EQ(std::tuple(offset, size), std::tuple(28U, 4U));
  EXPECT_EQ(cuFuncGetParamInfo(TouchKernel(), 5, &offset, &size), kInvalidValue);
}

TEST_F(ApplicationTest, EventsTimeATouchByWhereItsBytesLie) {
  MapHostMemoryAtHole();
  EventHandle start = nullptr;
  EventHandle end = nullptr;
  float milliseconds = 0;
  EXPECT_OK(cuEventCreate(&start, 0));
  EXPECT_OK(cuEventCreate(&end, 0));
  EXPECT_OK(cuEventRecord(start, a));
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, end), kInvalidHandle);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, Record(a)), kInvalidHandle);
  EXPECT_OK(Touch(hole - 3000, 3000 + 4000, 10, 0));
  EXPECT_OK(cuEventRecord(end, a));
  EXPECT_OK(cuEventSynchronize(end));
  EXPECT_OK(cuEventElapsedTime(&milliseconds, start, end));
  EXPECT_FLOAT_EQ(milliseconds, (5000 + 10 * (1 + 80)) / 1e6F);
}

}  // namespace
}  // namespace libpager::sim
