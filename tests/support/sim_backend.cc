#include <gmock/gmock.h>

#include "tests/sim/sim.h"
#include "tests/support/backend.h"

namespace libpager::test {

std::vector<std::string> DevicesUnderTest() { return {"host", "cuda"}; }

std::string PrepareGpu() {
  // --gtest_repeat with --gtest_shuffle tries other schedules.
  const auto seed = static_cast<uint64_t>(::testing::UnitTest::GetInstance()->random_seed());
  EXPECT_TRUE(sim::Reset({.seed = GTEST_FLAG_GET(shuffle) ? seed : 1, .granularity = 4096}));
  return {};
}

void JudgeGpu() {
  EXPECT_THAT(sim::TakeViolations(), ::testing::IsEmpty());
  EXPECT_EQ(sim::Live(), sim::Resources{});
}

std::shared_ptr<void> HoldGpuStream(Stream stream) {
  // The null stream is that of the current context.
  cuda::Context primary = nullptr;
  sim::cuDevicePrimaryCtxRetain(&primary, 0);
  sim::cuCtxPushCurrent(primary);
  auto gate = std::make_shared<sim::Gate>(reinterpret_cast<void*>(stream));
  sim::cuCtxPopCurrent(&primary);
  sim::cuDevicePrimaryCtxRelease(0);
  return gate;
}

}  // namespace libpager::test
