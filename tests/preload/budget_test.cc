// The limit, and what the program is told of it.
#include "tests/preload/program.h"

namespace libpager::test {
namespace {

const Program::Setting kOnlyALimit{.variables = {{"PAGER_SPILL", "0"}}};

TEST(ShimBudget, NullOutputsOfTheMemoryQueryGetTheDriversAnswer) {
  Program::Run({.starts = false}, [](Program& program) {
    const auto compare = [&](Result expected) {
      size_t value = 0;
      for (size_t* free : {&value, static_cast<size_t*>(nullptr)}) {
        for (size_t* total : {&value, static_cast<size_t*>(nullptr)}) {
          ASSERT_EQ(sim::cuMemGetInfo(free, total), expected);
          value = 0;
          EXPECT_EQ(program.cuMemGetInfo(free, total), expected);
          EXPECT_EQ(value, expected == kSuccess && (free || total) ? kBudget : 0);
        }
      }
    };
    compare(sim::kNotInitialized);
    ASSERT_OK(program.cuInit(0));
    compare(sim::kInvalidContext);
    program.Start();
    compare(kSuccess);
  });
}

TEST(ShimBudget, BadAllocationsAndFreesGetTheDriversCodes) {
  Program::Run([](Program& program) {
    Pointer address = 0;
    size_t pitch = 0;
    EXPECT_EQ(program.cuMemAlloc(nullptr, kPage), kInvalidValue);
    EXPECT_EQ(program.cuMemAlloc(&address, 0), kInvalidValue);
    EXPECT_EQ(program.cuMemAlloc(&address, SIZE_MAX), kOutOfMemory);
    EXPECT_EQ(program.cuMemAllocAsync(&address, SIZE_MAX, nullptr), kOutOfMemory);
    EXPECT_EQ(program.cuMemAllocPitch(&address, &pitch, 64, 64, 3), kInvalidValue);
    address = program.Allocate(4 * kPage);
    EXPECT_EQ(program.cuMemFree(address + 8), kInvalidValue);
    EXPECT_OK(program.cuMemFree(address));
    EXPECT_EQ(program.cuMemFree(address), kInvalidValue);
    EXPECT_OK(program.cuMemFree(0));
    EXPECT_EQ(sim::DeviceBytes(), 0U);
  });
}

TEST(ShimBudget, WithoutSpillingTheLastByteFitsAndTheNextIsRefused) {
  Program::Run(kOnlyALimit, [](Program& program) {
    const Pointer most = program.Allocate(kBudget - kPage);
    program.Allocate(kPage);
    Pointer address = 0;
    EXPECT_EQ(program.cuMemAlloc(&address, kPage), kOutOfMemory);
    EXPECT_EQ(program.FreeMemory(), 0U);
    EXPECT_OK(program.cuMemFree(most));
    EXPECT_OK(program.cuMemAlloc(&address, kBudget - kPage));
    EXPECT_EQ(sim::HostLocatedBytes(), 0U);
  });
}

TEST(ShimBudget, ASmallAllocationIsChargedTheWholePageThatItOpens) {
  Program::Run(kOnlyALimit, [](Program& program) {
    size_t made = 0;
    for (Pointer address = 0; program.cuMemAlloc(&address, 8) == kSuccess;) ++made;
    EXPECT_EQ(made, kBudget / 512);  // The simulated driver packs them that far apart.
  });
}

TEST(ShimBudget, FreeMemoryFollowsOnlyTheProgramsOwnAllocations) {
  Program::Run([](Program& program) {
    size_t total = 0;
    EXPECT_OK(program.cuDeviceTotalMem(&total, 0));
    EXPECT_EQ(total, kBudget);
    const Pointer first = program.Allocate(kBudget / 4);
    ASSERT_TRUE(sim::SetForeignBytes(1 << 30));
    EXPECT_EQ(program.FreeMemory(), kBudget * 3 / 4);
    const Pointer second = program.Allocate(kBudget);
    EXPECT_EQ(program.FreeMemory(), 0U);
    EXPECT_OK(program.cuMemFree(second));
    EXPECT_OK(program.cuMemFree(first));
    EXPECT_EQ(program.FreeMemory(), kBudget);
  });
}

TEST(ShimBudget, SlicesMakeRoomBeforeTheDriverLoadsCode) {
  Program::Run([](Program& program) {
    const std::vector<Buffer> weights = program.UploadMany(16, kBudget / 8);
    for (uint64_t code = kBudget / 32; code <= kBudget / 16; code += kBudget / 32) {
      for (int step = 0; step < 8; ++step) {
        for (const Buffer& weight : weights) program.Touch(weight.address, weight.size());
      }
      Module module = nullptr;
      ASSERT_OK(program.cuModuleLoadData(&module, ".target sm_60"));
      ASSERT_TRUE(sim::SetForeignBytes(code));  // As if the module took that.
      EXPECT_LE(sim::DeviceBytes() + code, kBudget);
    }
    program.ExpectIntact(weights);
  });
}

TEST(ShimBudget, EachDeviceHasTheBudgetAndAPercentageIsOfThatDevice) {
  const Program::Setting setting{.budget = 0,
                                 .variables = {{"PAGER_BUDGET", "50%"}},
                                 .machine = {.devices = 2, .memories = {2 * kBudget, 4 * kBudget}}};
  Program::Run(setting, [](Program& program) {
    program.Allocate(kBudget / 2);
    Context second = nullptr;
    ASSERT_OK(program.cuCtxCreate(&second, 0, 1));
    EXPECT_EQ(program.FreeMemory(), 2 * kBudget);
    const Buffer buffer = program.Upload(3 * kBudget);
    EXPECT_LE(sim::PeakDeviceBytes(1), 2 * kBudget);
    EXPECT_EQ(sim::DeviceBytes(0), kBudget / 2);
    program.ExpectIntact(buffer);
  });
}

// ROCm gives some partitions of one card the same UUID.
TEST(ShimBudget, DevicesWithOneUuidStillGetTheirOwnMemory) {
  Program::Run({.machine = {.devices = 2, .cards = {0, 0}}}, [](Program& program) {
    program.Allocate(kBudget / 4);
    Context second = nullptr;
    ASSERT_OK(program.cuCtxCreate(&second, 0, 1));
    program.Allocate(kBudget / 2);
    EXPECT_EQ(sim::DeviceBytes(0), kBudget / 4);
    EXPECT_EQ(sim::DeviceBytes(1), kBudget / 2);
  });
}

TEST(ShimBudget, TheEndOfAContextGivesItsMemoryBack) {
  Program::Run([](Program& program) {
    for (int round = 0; round < 2; ++round) {
      Pointer pooled = 0;
      program.UploadMany(3, kBudget / 2);
      program.Allocate(8);
      EXPECT_OK(program.cuMemAllocAsync(&pooled, 4 * kPage, nullptr));
      Context created = nullptr;
      ASSERT_OK(program.cuCtxCreate(&created, 0, 0));
      program.Upload(kBudget / 2);
      const uint64_t with_both = sim::DeviceBytes() + sim::HostLocatedBytes();
      ASSERT_OK(program.cuCtxDestroy(created));
      EXPECT_EQ(sim::DeviceBytes() + sim::HostLocatedBytes(), with_both - kBudget / 2);
      EXPECT_OK(program.cuMemFreeAsync(pooled, nullptr));
      ASSERT_OK(program.cuDevicePrimaryCtxReset(0));
      EXPECT_EQ(sim::DeviceBytes() + sim::HostLocatedBytes(), 0U);
      program.Start();
      EXPECT_EQ(program.FreeMemory(), kBudget);
    }
  });
}

TEST(ShimBudget, TheLastDetachEndsAContext) {
  Program::Run([](Program& program) {
    Context created = nullptr;
    ASSERT_OK(program.cuCtxCreate(&created, 0, 0));
    const Buffer buffer = program.Upload(kBudget / 2);
    ASSERT_OK(program.cuCtxAttach(&created, 0));
    ASSERT_OK(program.cuCtxDetach(created));
    program.ExpectIntact(buffer);
    ASSERT_OK(program.cuCtxDetach(created));
    EXPECT_EQ(program.FreeMemory(), kBudget);
    program.ExpectIntact(program.UploadMany(3, kBudget / 2));
  });
}

TEST(ShimBudget, MemoryThatItCannotCountGetsOneWarning) {
  Program::Run([](Program& program) {
    EXPECT_EQ(Program::Said([&] {
                Pointer address = 0;
                for (int time = 0; time < 2; ++time)
                  EXPECT_OK(program.cuMemAllocManaged(&address, kPage, 1));
              }),
              "libpager: warning: what cuMemAllocManaged takes is not counted in the budget\n");
  });
}

TEST(ShimBudget, AFreeOfMemoryThatItNeverSawGetsAWarning) {
  Program::Run([](Program& program) {
    Pointer address = 0;
    ASSERT_OK(sim::cuMemAlloc(&address, kPage));
    EXPECT_THAT(Program::Said([&] { EXPECT_OK(program.cuMemFree(address)); }),
                HasSubstr("did not count"));
  });
}

}  // namespace
}  // namespace libpager::test
