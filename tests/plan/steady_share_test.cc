#include "libpager/plan/steady_share.h"

#include <gtest/gtest.h>

#include <functional>

namespace libpager {
namespace {

constexpr Bytes kShare = 10 * kGiB;
constexpr Bytes kWholeModel = 20 * kGiB;

// How many plans 1000 steps take. Each has a pin with the share that it is given for its plan.
int CountPlans(const std::function<Bytes(int step, Bytes planned)>& share_in) {
  SteadyShare steady;
  Bytes planned = 0;
  int plans = 0;
  for (int step = 0; step < 1000; ++step) {
    for (int pin = 0; pin < 2; ++pin) {
      const Bytes share = share_in(step, planned);
      const Bytes bytes = steady.Follow(share, kMiB);
      EXPECT_LE(bytes, share);
      plans += std::exchange(planned, bytes) != bytes ? 1 : 0;
    }
    steady.EndStep(kWholeModel);
  }
  return plans;
}

TEST(SteadyShare, MemoryThatComesAndGoesMakesFewPlans) {
  EXPECT_LE(CountPlans([](int step, Bytes) { return kShare + 40 * kMiB * (step % 4); }), 5);
}

// Reloading edited weights takes memory, which is free again afterwards.
TEST(SteadyShare, ARiseThatUndoesItselfIsTriedEverLessOften) {
  const auto share_in = [](int, Bytes planned) {
    return planned > kShare ? kShare : kShare + kGiB;
  };
  EXPECT_LE(CountPlans(share_in), 8);
}

TEST(SteadyShare, ALargeRiseTakesAStepAndASmallOneAsLongAsItsPlanWouldCost) {
  for (const auto& [rise, expected] : {std::pair(kShare / 2, 1), std::pair(kShare / 10, 10)}) {
    SteadyShare steady;
    steady.Follow(kShare, kMiB);
    steady.EndStep(kWholeModel);
    int steps = 0;
    for (; steady.Follow(kShare + rise, kMiB) == kShare; ++steps) steady.EndStep(kWholeModel);
    EXPECT_EQ(steps, expected);
  }
}

TEST(SteadyShare, ASmallRiseIsLargeIfAllThenFits) {
  SteadyShare steady;
  steady.Follow(kWholeModel - kMiB, kMiB);
  for (int step = 0; step < 2; ++step) {
    EXPECT_LT(steady.Follow(kWholeModel, kMiB), kWholeModel);
    steady.EndStep(kWholeModel);
  }
  EXPECT_EQ(steady.Follow(kWholeModel, kMiB), kWholeModel);
}

TEST(SteadyShare, AFallLeavesAMarginButNotOfTheMinimum) {
  SteadyShare steady;
  steady.Follow(kShare, kMiB);
  EXPECT_EQ(steady.Follow(kShare - 10 * kMiB, kMiB), kShare - 20 * kMiB);
  EXPECT_EQ(steady.Follow(kGiB, kGiB), kGiB);
}

}  // namespace
}  // namespace libpager
