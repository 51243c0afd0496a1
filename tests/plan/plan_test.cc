#include <gmock/gmock.h>

#include <random>
#include <set>

#include "libpager/plan/follower.h"
#include "libpager/plan/shares.h"
#include "libpager/plan/timeline.h"

namespace libpager {
namespace {

using ::testing::ElementsAre;

Manifest OfSizes(const std::vector<Bytes>& sizes) {
  Manifest manifest;
  for (const Bytes bytes : sizes) {
    const std::string name = std::to_string(manifest.tensors().size());
    manifest.Add({.name = name, .bytes = bytes, .origin = CallerMemory{}}, name);
  }
  return manifest;
}

// An 8-billion-parameter Llama in bf16, less its embedding table.
Manifest Llama() {
  std::vector<Bytes> sizes;
  for (int block = 0; block < 32; ++block) {
    sizes.insert(sizes.end(), {8 * kKiB, 32 * kMiB, 8 * kMiB, 8 * kMiB, 32 * kMiB, 8 * kKiB,
                               112 * kMiB, 112 * kMiB, 112 * kMiB});
  }
  sizes.insert(sizes.end(), {8 * kKiB, 1002 * kMiB});
  return OfSizes(sizes);
}

std::vector<WeightId> WeightsOf(const Cycle& cycle) {
  std::vector<WeightId> weights;
  for (const Use& use : cycle) weights.push_back(use.weight);
  return weights;
}

TEST(Layouts, PagesShrinkForSmallModelsAndTightBudgets) {
  const Manifest llama = Llama();
  EXPECT_EQ(ChooseLayout(llama, 4 * kGiB, 2 * kMiB).unit_bytes(), 16 * kMiB);
  const Layout tightest = ChooseLayout(llama, 0, 2 * kMiB);
  EXPECT_EQ(tightest.minimum_budget(), 1004 * kMiB);
  EXPECT_EQ(ChooseLayout(llama, 1004 * kMiB, 2 * kMiB).minimum_budget(), 1004 * kMiB);
  EXPECT_EQ(ChooseLayout(OfSizes({kMiB, kMiB}), kGiB, 2 * kMiB).unit_bytes(), 2 * kMiB);
}

TEST(Layouts, PagesAreAFractionOfARoutedExpertAndNoSmaller) {
  const auto page_for = [](int64_t experts, Bytes granularity) {
    Manifest manifest;
    manifest.Add(
        {.name = "fused", .shape = {experts, 1, 1}, .bytes = 768 * kMiB, .origin = CallerMemory{}},
        "fused", WeightKind::kRouted);
    return ChooseLayout(manifest, 256 * kMiB, granularity).unit_bytes();
  };
  EXPECT_EQ(page_for(2048, 4096), 128 * kKiB);
  EXPECT_EQ(page_for(8, 4096), 512 * kKiB);  // As for any model of this size.
  EXPECT_EQ(page_for(2048, 2 * kMiB), 2 * kMiB);
}

// As in FLUX, the second half of the model does three times the work for its bytes.
TEST(Plans, FollowTheRowsOfEachWeight) {
  const Manifest manifest = OfSizes(std::vector(400, 48 * kMiB));
  std::vector<uint64_t> rows(400, 3000);
  const Cycle cycle = OneAtATime(manifest.Order());
  EXPECT_FALSE(NeedsNewPlan(manifest, cycle, {}, rows));
  std::fill_n(rows.begin(), 200, 1000);
  EXPECT_TRUE(NeedsNewPlan(manifest, cycle, {}, rows));

  const Layout layout(manifest, 16 * kMiB);
  const std::vector<double> shares = ComputeShares(manifest, cycle, rows);
  const Seconds floor(static_cast<double>(manifest.bytes()) / 2 / 50e9);
  const auto slowness = [&](Rows known) {
    const Plan plan = MakePlan(manifest, layout, cycle, 600, Fills::kDirect, known);
    return Simulate(plan, layout, {shares, floor, 50e9}).step / floor;
  };
  EXPECT_GT(slowness({}), 1.2);
  EXPECT_LT(slowness(rows), 1.05);
}

TEST(Plans, ComeNearTheFloorWhateverLimitsTheStep) {
  const Manifest llama = Llama();
  const Layout layout(llama, 16 * kMiB);
  const Cycle cycle = OneAtATime(llama.Order());
  const std::vector<double> shares = ComputeShares(llama, cycle);
  for (const uint32_t frames : {239, 478, 717}) {
    const Plan plan = MakePlan(llama, layout, cycle, frames, Fills::kDirect);
    const Seconds link(static_cast<double>(llama.bytes() - frames * layout.unit_bytes()) / 50e9);
    const auto over_floor = [&](double compute) {
      return Simulate(plan, layout, {shares, link * compute, 50e9}).step /
             (link * std::max(compute, 1.0));
    };
    EXPECT_LE(over_floor(0.25), 1.05) << frames;
    EXPECT_LE(over_floor(1), 1.10) << frames;
    EXPECT_LE(over_floor(2), 1.01) << frames;
  }
}

TEST(Plans, OfWholeWeightsFitAndComeNearTheFloorToo) {
  const Manifest llama = Llama();
  const Layout layout = Layout::OfWholeWeights(llama, 2 * kMiB);
  const Cycle cycle = OneAtATime(llama.Order());
  const std::vector<double> shares = ComputeShares(llama, cycle);
  for (const Bytes frames : {239, 478, 717}) {
    const Bytes budget = frames * 16 * kMiB;
    const Plan plan = MakePlan(llama, layout, cycle, layout.UnitsIn(budget), Fills::kDirect);
    EXPECT_LE(plan.resident_bytes + plan.ring_bytes, budget);
    const Seconds link(static_cast<double>(llama.bytes() - budget) / 50e9);
    for (const double compute : {0.25, 1.0, 2.0}) {
      const Seconds step = Simulate(plan, layout, {shares, link * compute, 50e9}).step;
      EXPECT_LE(step / (link * std::max(compute, 1.0)), 1.12) << frames << " at " << compute;
    }
  }
}

TEST(Plans, ForAGraphOfFewRowsStreamLess) {
  const Manifest llama = Llama();
  const Layout layout(llama, 16 * kMiB);
  const Cycle cycle = OneAtATime(llama.Order());
  for (const uint32_t frames : {239, 478, 717}) {
    const auto ring = [&](Fills fills, uint64_t rows) {
      return MakePlan(llama, layout, cycle, frames, fills, std::vector(cycle.size(), rows))
          .ring_slots;
    };
    EXPECT_LT(ring(Fills::kInGraph, 1), ring(Fills::kDirect, 1)) << frames;
    EXPECT_EQ(ring(Fills::kInGraph, 4096), ring(Fills::kDirect, 4096));
  }
}

TEST(Plans, GiveEveryUsedPageASlotAndNeverTwoOfOneWeightTheSame) {
  std::mt19937 random;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Bytes> sizes(2 + random() % 30);
    for (Bytes& size : sizes) size = 1 + random() % (random() % 8 == 0 ? 60'000 : 9'000);
    const Manifest manifest = OfSizes(sizes);
    const Layout layout(manifest, 4096);
    const auto frames = static_cast<uint32_t>(layout.minimum_budget() / 4096 + random() % 30);
    const Plan plan =
        MakePlan(manifest, layout, OneAtATime(manifest.Order()), frames, Fills::kDirect);
    ASSERT_LE(plan.slot_count, frames);
    for (const WeightId weight : manifest.Order()) {
      std::set<SlotId> slots;
      for (PageId page = layout.Pages(weight).begin; page < layout.Pages(weight).end; ++page) {
        ASSERT_LT(plan.slots[page], plan.slot_count);
        ASSERT_TRUE(slots.insert(plan.slots[page]).second) << "trial " << trial;
      }
    }
  }
}

// As in FLUX, neighbours in the layout share a page, and are not neighbours in the step.
TEST(Plans, InTheTightestRingGiveNoUseOneSlotTwice) {
  std::minstd_rand random;
  std::vector<Bytes> sizes(200);
  for (Bytes& bytes : sizes) bytes = std::array{18, 72, 108}[random() % 3] * kMiB + 6 * kKiB;
  const Manifest manifest = OfSizes(sizes);
  std::vector<WeightId> order = manifest.Order();
  for (size_t i = 0; i + 3 < order.size(); i += 10) std::swap(order[i], order[i + 3]);
  const Plan plan =
      MakePlan(manifest, Layout(manifest, 2 * kMiB), OneAtATime(order), 62, Fills::kDirect);
  const auto clashes = [](const Fill& fill) { return fill.after >= fill.first_use; };
  EXPECT_EQ(std::ranges::count_if(plan.fills, clashes), 0);
}

// SDXL's transformer blocks, in which most pages hold weights that are not used together.
TEST(Plans, StreamOnlyTheExcessWhenBlocksUseTheirWeightsOutOfOrder) {
  std::vector<Bytes> sizes;
  std::vector<WeightId> order;
  for (int block = 0; block < 70; ++block) {
    for (const WeightId weight : {11, 0, 1, 2, 3, 10, 6, 7, 8, 9, 12, 4, 5})
      order.push_back(sizes.size() + weight);
    for (const Bytes kib : {3200, 3200, 3200, 3200, 25600, 12800, 3200, 5120, 5120, 3200, 5, 5, 5})
      sizes.push_back(kib * kKiB);
  }
  const Manifest manifest = OfSizes(sizes);
  const Layout layout(manifest, 16 * kMiB);
  for (const uint32_t percent : {35, 45, 55, 70}) {
    const uint32_t units = layout.page_count() * percent / 100;
    const Plan plan = MakePlan(manifest, layout, OneAtATime(order), units, Fills::kDirect);
    EXPECT_LT(plan.streamed_bytes, manifest.bytes() * (105 - percent) / 100) << percent;
    for (const Fill& fill : plan.fills) EXPECT_LT(fill.after, fill.first_use);
  }
}

TEST(Plans, KeepAWeightThatIsUsedTwiceResident) {
  const Manifest manifest = OfSizes(std::vector<Bytes>(40, 4096));
  std::vector<WeightId> order = manifest.Order();
  order.push_back(7);
  const Plan plan =
      MakePlan(manifest, Layout(manifest, 4096), OneAtATime(order), 12, Fills::kDirect);
  EXPECT_GE(plan.slots[7], plan.ring_slots);
}

TEST(Cycles, AreFoundWhereverTheHistoryIsCut) {
  const std::vector<WeightId> step{0, 4, 2, 4, 2, 4, 2, 1};
  std::vector<WeightId> history{9, 9, 3};
  for (size_t pins = 0; pins < 40; ++pins) {
    history.push_back(step[(pins + 3) % step.size()]);
    const Cycle found = FindCycle(OneAtATime(history), 8);
    EXPECT_EQ(WeightsOf(found), pins < 15 ? std::vector<WeightId>() : step) << pins;
  }
}

TEST(Following, AStrayPinDoesNotMoveOnButTwoThatAgreeDo) {
  const Manifest manifest = OfSizes({100, 1, 100, 100, 100, 100, 100});
  Follower follower(manifest, OneAtATime(manifest.Order()), /*negligible=*/10);
  std::vector<int64_t> positions;
  for (const WeightId weight : {0, 5, 2, 5, 6, 0}) {
    follower.Unpinned(follower.Pinned(weight, false));
    positions.push_back(follower.position());
  }
  EXPECT_THAT(positions, ElementsAre(1, 1, 3, 3, 7, 8));
}

TEST(Following, AWrongGuessGivesWayToTheFirstPass) {
  const Manifest manifest = OfSizes(std::vector(64, kMiB));
  Follower follower(manifest, OneAtATime(manifest.Order()), 0);
  std::vector<WeightId> order(64);
  for (WeightId use = 0; use < 64; ++use) order[use] = use ^ 3;
  for (size_t pin = 0; pin < 64 + 24; ++pin) {
    follower.Review();
    follower.Unpinned(follower.Pinned(order[pin % 64], false));
  }
  EXPECT_EQ(WeightsOf(follower.cycle()), order);
  EXPECT_EQ(follower.position(), 24);
}

TEST(Following, RandomPinsDropTheCycleAndOrderlyOnesBringOneBack) {
  const Manifest manifest = OfSizes(std::vector<Bytes>(20, 100));
  Follower follower(manifest, OneAtATime(manifest.Order()), 0);
  const auto pin = [&](WeightId weight) {
    follower.Review();
    follower.Unpinned(follower.Pinned(weight, false));
  };
  std::mt19937 random;
  for (int i = 0; i < 100; ++i) pin(random() % 20);
  EXPECT_TRUE(follower.cycle().empty());
  for (int i = 0; i < 41; ++i) pin(12 - 4 * (i % 4));
  EXPECT_THAT(WeightsOf(follower.cycle()), ElementsAre(0, 12, 8, 4));
  EXPECT_EQ(follower.cycle()[follower.position() % 4].weight, 8U);
}

TEST(Shares, MinimumsComeFirstThenPriorityThenEqualParts) {
  const auto divide = [](Bytes budget, const std::vector<Claim>& claims) {
    return DivideBudget(budget, claims);
  };
  EXPECT_THAT(divide(100, {{0, 10, 90}, {1, 10, 200}}), ElementsAre(10, 90));
  EXPECT_THAT(divide(100, {{0, 10, 90}, {0, 10, 20}, {0, 10, 90}}), ElementsAre(40, 20, 40));
  EXPECT_THAT(divide(100, {{0, 60, 90}, {1, 60, 70}}), ElementsAre(0, 70));
}

}  // namespace
}  // namespace libpager
