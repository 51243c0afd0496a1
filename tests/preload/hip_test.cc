// Where a HIP program differs.
#include "tests/preload/program.h"

namespace libpager::test {

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Result hipInit(unsigned);
Result hipGetDriverEntryPoint(const char*, void**, uint64_t, int*);
Result hipMallocAsync(Pointer*, size_t, StreamHandle);
Result hipMemCreate(MemoryHandle*, size_t, const AllocationProperties*, unsigned long long);
Result hipMemRelease(MemoryHandle);
}
// NOLINTEND(readability-identifier-naming)

namespace {

TEST(HipUnderTheShim, TheLegacyStreamIsNotAskedForItsDevice) {
  Program::Run({.machine = sim::Profile("rocm_quick_unmap"), .starts = false}, [](Program&) {
    ASSERT_OK(hipInit(0));
    Pointer address = 0;
    EXPECT_OK(hipMallocAsync(&address, kPage, reinterpret_cast<StreamHandle>(sim::kLegacyStream)));
  });
}

TEST(HipUnderTheShim, AnEntryPointThatIsLookedUpIsHooked) {
  Program::Run({.machine = sim::Profile("rocm_quick_unmap"), .starts = false}, [](Program&) {
    void* found = nullptr;
    ASSERT_OK(hipGetDriverEntryPoint("hipMallocAsync", &found, 0, nullptr));
    EXPECT_EQ(found, reinterpret_cast<void*>(&hipMallocAsync));
  });
}

TEST(HipUnderTheShim, AHandleMayBeSmallerThanTheDriverRecommends) {
  sim::Config machine = sim::Profile("rocm_quick_unmap");
  machine.granularity = kPage;
  machine.recommended_granules = 4;
  Program::Run({.machine = machine, .starts = false}, [](Program&) {
    ASSERT_OK(hipInit(0));
    const AllocationProperties properties = OnFirstDevice();
    MemoryHandle handle = 0;
    EXPECT_EQ(hipMemCreate(&handle, kPage + 1, &properties, 0), kInvalidValue);
    ASSERT_OK(hipMemCreate(&handle, 5 * kPage, &properties, 0));
    EXPECT_EQ(sim::DeviceBytes(), 5 * kPage);
    EXPECT_OK(hipMemRelease(handle));
    EXPECT_EQ(sim::DeviceBytes(), 0U);
  });
}

}  // namespace
}  // namespace libpager::test
