// Loading, contexts, accounting and faults.
#include <cstdlib>

#include "tests/sim/fixture.h"
#include "tests/sim/system.h"

namespace libpager::sim {
namespace {

using DriverTest = SimTest;

TEST_F(DriverTest, LoadsAsTheProductLoadsIt) {
  const auto get = reinterpret_cast<GetProcAddress>(FindInDriver("cuGetProcAddress"));
  ASSERT_NE(get, nullptr);
  void* function = nullptr;
#define EXPECT_FOUND(name, version, parameters, hip_name) \
  EXPECT_OK(get(#name, &function, version, 0));           \
  EXPECT_EQ(function, FindInDriver(#name));
  PAGER_SIM_CALLS(EXPECT_FOUND)
#undef EXPECT_FOUND
  EXPECT_EQ(get("cuMemMap", &function, 10000, 0), kNotFound);
  EXPECT_OK(get("cuCtxSynchronize", &function, 13000, 0));
  EXPECT_EQ(function, FindInDriver("cuCtxSynchronize_v2"));
  Restart({.stream_ids = false});
  EXPECT_EQ(get("cuStreamGetId", &function, 12000, 0), kNotFound);
}

TEST(BareDriverTest, DevicesAndVirtualMemoryCanBeAbsent) {
  ASSERT_TRUE(Reset({.devices = 0}));
  EXPECT_EQ(cuInit(0), kNoDevice);
  ASSERT_TRUE(Reset({.virtual_memory = false}));
  EXPECT_OK(cuInit(0));
  Pointer address = 0;
  EXPECT_EQ(cuMemAddressReserve(&address, 2 << 20, 0, 0, 0), kNotSupported);
}

TEST(BareDriverTest, LeakShowsEvenAfterItsContextHasGone) {
  ASSERT_TRUE(Reset());
  Context context = nullptr;
  StreamHandle stream = nullptr;
  EXPECT_OK(cuInit(0));
  EXPECT_OK(cuCtxCreate(&context, 0, 0));
  EXPECT_OK(cuStreamCreate(&stream, 0));
  EXPECT_EQ(testing::PrintToString(Live()), "{streams: 1, contexts: 1}");
  EXPECT_FALSE(Reset());
  EXPECT_OK(cuCtxDestroy(context));
  EXPECT_EQ(Live(), Resources{.abandoned = 1});
}

TEST(BareDriverTest, CountsEachResourceUntilItIsFreed) {
  ASSERT_TRUE(Reset({.granularity = kPage}));
  Context context = nullptr;
  EventHandle event = nullptr;
  Module module = nullptr;
  MemoryHandle handle = 0;
  Pointer reserved = 0;
  Pointer allocated = 0;
  void* pinned = nullptr;
  Bytes registered(30);
  EXPECT_OK(cuInit(0));
  EXPECT_OK(cuDevicePrimaryCtxRetain(&context, 0));
  EXPECT_OK(cuCtxSetCurrent(context));
  EXPECT_OK(cuEventCreate(&event, 0));
  EXPECT_OK(cuModuleLoadData(&module, ".target sm_60"));
  EXPECT_OK(cuMemCreate(&handle, kPage, &kOnDevice0, 0));
  EXPECT_OK(cuMemAddressReserve(&reserved, 2 * kPage, 0, 0, 0));
  EXPECT_OK(cuMemMap(reserved, kPage, 0, handle, 0));
  EXPECT_OK(cuMemAlloc(&allocated, 10));
  EXPECT_OK(cuMemHostAlloc(&pinned, 20, 0));
  EXPECT_OK(cuMemHostRegister(registered.data(), registered.size(), 0));
  EXPECT_EQ(Live(), (Resources{.device_bytes = kPage + 10,
                               .handles = 1,
                               .mappings = 1,
                               .reservations = 1,
                               .reserved_bytes = 2 * kPage,
                               .device_allocations = 1,
                               .events = 1,
                               .registrations = 1,
                               .registered_bytes = 30,
                               .pinned_allocations = 1,
                               .pinned_bytes = 20,
                               .modules = 1,
                               .primary_retains = 1}));

  EXPECT_OK(cuMemHostUnregister(registered.data()));
  EXPECT_OK(cuMemFreeHost(pinned));
  EXPECT_OK(cuMemFree(allocated));
  EXPECT_OK(cuMemUnmap(reserved, kPage));
  EXPECT_OK(cuMemAddressFree(reserved, 2 * kPage));
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_OK(cuModuleUnload(module));
  EXPECT_OK(cuEventDestroy(event));
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(Live(), Resources{});
}

TEST_F(DriverTest, EachThreadHasItsOwnContextStack) {
  Restart({.devices = 2});
  Context second = nullptr;
  int device = -1;
  EXPECT_OK(cuCtxCreate(&second, 0, 1));
  EXPECT_OK(cuCtxGetDevice(&device));
  EXPECT_EQ(device, 1);
  EXPECT_EQ(cuEventRecord(Record(nullptr), a), kInvalidHandle);
  std::thread([&] {
    EXPECT_EQ(cuCtxGetDevice(&device), kInvalidContext);
    EXPECT_EQ(cuStreamSynchronize(nullptr), kInvalidContext);
    EXPECT_EQ(cuCtxPopCurrent(nullptr), kInvalidContext);
    EXPECT_OK(cuCtxPushCurrent(second));
    EXPECT_OK(cuCtxDestroy(second));
  }).join();
  EXPECT_EQ(cuCtxGetDevice(&device), kContextIsDestroyed);
  EXPECT_OK(cuCtxPopCurrent(nullptr));
  EXPECT_OK(cuCtxGetDevice(&device));
  EXPECT_EQ(device, 0);
}

TEST_F(DriverTest, StreamIdsAreNeverReused) {
  unsigned long long before = 0;
  unsigned long long after = 0;
  StreamHandle again = nullptr;
  EXPECT_OK(cuStreamGetId(a, &before));
  EXPECT_OK(cuStreamDestroy(a));
  EXPECT_OK(cuStreamCreate(&again, 0));
  EXPECT_OK(cuStreamGetId(again, &after));
  EXPECT_EQ(again, a);
  EXPECT_NE(after, before);
}

TEST_F(DriverTest, AGraphKeepsItsDependenciesAndNoOthers) {
  for (const bool ordered : {true, false}) {
    void* graph = nullptr;
    EXPECT_OK(cuStreamBeginCapture(a, 0));
    Order(a, b);
    EXPECT_OK(Read(a, page));
    if (ordered) Order(a, b);
    EXPECT_OK(Write(b, alias));
    Order(b, a);
    EXPECT_OK(cuStreamEndCapture(a, &graph));
    EXPECT_EQ(PendingOperations(), 0U);
    EXPECT_OK(cuGraphLaunch(graph, b));
    EXPECT_OK(cuStreamSynchronize(b));
    EXPECT_EQ(TakeOffences(), ordered ? Offences{} : Offences{Offence::kWriteAfterRead});
    EXPECT_OK(cuGraphDestroy(graph));
  }
}

TEST_F(DriverTest, ACaptureFailsIfItIsNotJoinedOrAnEventIsQueried) {
  EXPECT_OK(cuStreamBeginCapture(a, 0));
  Order(a, b);
  EXPECT_OK(Write(b, page));
  EXPECT_EQ(cuStreamEndCapture(a, nullptr), kCaptureUnjoined);

  const EventHandle earlier = Record(b);
  EXPECT_OK(cuStreamBeginCapture(a, 0));
  EXPECT_EQ(cuEventQuery(earlier), kCaptureUnsupported);
  EXPECT_EQ(cuStreamEndCapture(a, nullptr), kCaptureInvalidated);
  EXPECT_OK(cuEventDestroy(earlier));
}

TEST_F(DriverTest, AStreamSaysWhetherItIsCapturing) {
  int status = -1;
  EXPECT_EQ(cuStreamBeginCapture(nullptr, 0), kCaptureUnsupported);
  EXPECT_OK(cuStreamBeginCapture(a, 0));
  EXPECT_OK(cuStreamIsCapturing(a, &status));
  EXPECT_EQ(status, kCaptureStatusActive);
  EXPECT_OK(cuStreamEndCapture(a, nullptr));
  EXPECT_OK(cuStreamIsCapturing(a, &status));
  EXPECT_EQ(status, kCaptureStatusNone);
}

TEST_F(DriverTest, NthCallFailsOnceWithNoEffect) {
  const Resources before = Live();
  const uint64_t calls = Calls();
  InjectFault({.nth = 2});
  EXPECT_OK(cuStreamQuery(a));
  EXPECT_EQ(FiredFault(), std::nullopt);
  EventHandle event = nullptr;
  EXPECT_EQ(cuEventCreate(&event, 0), kOutOfMemory);
  EXPECT_EQ(FiredFault(), "cuEventCreate");
  EXPECT_EQ(Live(), before);
  EXPECT_OK(cuEventCreate(&event, 0));
  EXPECT_EQ(Calls() - calls, 3U);
  EXPECT_EQ(Calls("cuEventCreate"), 2U);
}

TEST_F(DriverTest, NamedCallFailsForGoodUntilCleared) {
  InjectFault({.name = "cuMemcpyHtoDAsync", .nth = 2, .for_good = true, .error = kNotReady});
  EXPECT_OK(Read(a, page));
  EXPECT_OK(Write(a, page));
  EXPECT_EQ(Write(a, page), kNotReady);
  EXPECT_OK(Read(a, page));
  EXPECT_EQ(Write(a, page), kNotReady);
  ClearFault();
  EXPECT_OK(Write(a, page));
}

TEST_F(DriverTest, FreesStillReleaseAfterAStickyError) {
  EXPECT_OK(Read(a, page));
  InjectStickyError(kEccUncorrectable);
  EXPECT_EQ(Write(a, page), kEccUncorrectable);
  EXPECT_EQ(cuMemUnmap(page, 3 * kPage), kEccUncorrectable);
  EXPECT_EQ(cuMemFreeHost(host), kEccUncorrectable);
  EXPECT_EQ(Live().mappings, 0U);
  EXPECT_EQ(Live().pinned_allocations, 1U);
  const char* name = nullptr;
  EXPECT_OK(cuGetErrorName(kEccUncorrectable, &name));
  EXPECT_STREQ(name, "CUDA_ERROR_ECC_UNCORRECTABLE");
}

// Exits with the result of a racing write, in a process that has never called Reset.
void RaceUnwatched() {
  Context context = nullptr;
  StreamHandle stream = nullptr;
  Pointer address = 0;
  size_t total = 0;
  if (cuDeviceGetCount(nullptr) != kNotInitialized) std::_Exit(1);
  cuInit(0);
  cuCtxCreate(&context, 0, 2);
  cuMemGetInfo(nullptr, &total);
  if (total != 3 << 20) std::_Exit(1);
  cuStreamCreate(&stream, kStreamNonBlocking);
  cuMemAlloc(&address, sizeof(total));
  cuMemcpyHtoDAsync(address, &total, sizeof(total), stream);
  std::_Exit(cuMemcpyHtoDAsync(address, &total, sizeof(total), nullptr) == kIllegalAddress ? 0 : 1);
}

TEST(UnwatchedDeathTest, ReadsTheEnvironmentAndPrintsViolations) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, and not a mere fork.
  EXPECT_EXIT(
      {
        SetVariable("PAGER_SIM_SEED", "42");
        SetVariable("PAGER_SIM_DEVICES", "3");
        SetVariable("PAGER_SIM_MEMORY", "3 MiB");
        RaceUnwatched();
      },
      testing::ExitedWithCode(0), "seed 42.*an upload on stream");
  EXPECT_EXIT(
      {
        SetVariable("PAGER_SIM_GRANULARITY", "3k");
        cuInit(0);
      },
      testing::ExitedWithCode(2), "bad value in PAGER_SIM_GRANULARITY");
}

}  // namespace
}  // namespace libpager::sim
