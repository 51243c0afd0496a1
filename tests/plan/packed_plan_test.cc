#include "libpager/plan/packed_plan.h"

#include <gmock/gmock.h>

#include <map>

#include "libpager/plan/packing_choice.h"

namespace libpager {
namespace {

// Llama-3.1-8B in bf16, without its embedding.
class PackedPlans : public ::testing::Test {
 protected:
  static constexpr Bytes kPage = 16 * kMiB;
  static constexpr Bytes kModel = 16'060'522'496;
  struct Rates {
    double link;
    double decoder;
  };
  static constexpr Rates kRates{.link = 50e9, .decoder = 800e9};

  static Manifest Llama() {
    Manifest manifest;
    const auto add = [&](Bytes bytes) {
      const std::string name = std::to_string(manifest.tensors().size());
      manifest.Add({.name = name,
                    .bytes = bytes,
                    .origin = CallerCallback{[](void*, uint64_t, void*, size_t) { return 0; }}},
                   name);
    };
    for (int layer = 0; layer < 32; ++layer) {
      for (const Bytes rows : {1, 4096, 1024, 1024, 4096, 1, 14336, 14336, 14336}) add(rows * 8192);
    }
    add(Bytes{128256} * 8192);
    return manifest;
  }

  PackedPlans() {
    for (PageId page = 0; page < layout_.page_count(); ++page) {
      sizes_.pages.push_back(layout_.Payload(page) * (690 + page % 3 * 10) / 1000);
    }
  }

  uint32_t Units(int percent) const { return layout_.UnitsIn(kModel * percent / 100); }

  // The raw one first.
  std::vector<Plan> Plans(int percent) const {
    std::vector<Plan> plans = MakePackedPlans(manifest_, layout_, cycle_, Units(percent), sizes_);
    plans.insert(plans.begin(),
                 MakePlan(manifest_, layout_, cycle_, Units(percent), Fills::kDirect));
    return plans;
  }

  void ExpectSound(const Plan& plan, int percent) const {
    EXPECT_LE(plan.resident_bytes + plan.ring_bytes + plan.buffer_bytes, Units(percent) * kPage);
    std::map<std::pair<uint32_t, uint32_t>, std::pair<Bytes, Bytes>> extents;
    for (const Fill& fill : plan.fills) {
      EXPECT_LT(fill.after, fill.first_use);
      const auto [buffer, index, offset, bytes, streamed] = plan.packed[fill.page];
      if (buffer == PackedPlace::kNoBuffer) continue;
      ASSERT_LT(index, plan.buffers[buffer].packed_slots.size());
      ASSERT_GT(sizes_.pages[fill.page], 0U);
      auto& extent = extents[{buffer, index}];
      extent = {offset, std::max(extent.second, offset + sizes_.pages[fill.page])};
      EXPECT_LE(extent.second, plan.slot_bytes[plan.SlotOfBuffer(buffer)]);
    }
    Bytes end = 0;
    for (const auto& [place, extent] : extents) {
      EXPECT_GE(extent.first, place.second == 0 ? 0 : end);
      end = extent.second;
    }
  }

  static PackingChoice WithDecoder(double rate = kRates.decoder, bool always_packs = false) {
    PackingChoice choice(always_packs);
    choice.NoteDecoderRate(rate);
    return choice;
  }

  // Plays a machine with these rates. Returns the plan that it ends with, and how often it changed.
  std::pair<size_t, int> Settle(PackingChoice& choice, const std::vector<Plan>& plans,
                                Seconds compute, Rates real = kRates, int steps = 20) const {
    size_t plan = choice.Choose(plans, layout_, shares_);
    int changes = 0;
    for (int step = 0; step < steps; ++step) {
      const Seconds decoding(static_cast<double>(plans[plan].decoded_bytes) / real.decoder);
      const Pace pace{shares_, compute, real.link, {}, {}, real.decoder};
      if (!choice.Observe({compute + decoding, Simulate(plans[plan], layout_, pace).step}))
        continue;
      plan = choice.Choose(plans, layout_, shares_);
      ++changes;
    }
    return {plan, changes};
  }

  const Manifest manifest_ = Llama();
  const Layout layout_{manifest_, kPage};
  const Cycle cycle_ = OneAtATime(manifest_.Order());
  const std::vector<double> shares_ = ComputeShares(manifest_, cycle_);
  PackedSizes sizes_{.granularity = 2 * kMiB};
};

TEST_F(PackedPlans, FitTheBudgetAndStreamEverLess) {
  for (int percent = 9; percent < 94; percent += 7) {
    SCOPED_TRACE(percent);
    const std::vector<Plan> plans = Plans(percent);
    ASSERT_GT(plans.size(), 1U);
    for (size_t i = 1; i < plans.size(); ++i) {
      ExpectSound(plans[i], percent);
      EXPECT_TRUE(i == 1 || plans[i].streamed_bytes < plans[i - 1].streamed_bytes);
    }
  }
  EXPECT_EQ(Plans(100).size(), 1U);
}

TEST_F(PackedPlans, AtHalfTheModelLessThanAQuarterStreamsAndTheHeadStaysRaw) {
  const Plan plan = Plans(50).back();
  EXPECT_LT(plan.streamed_bytes, kModel * 21 / 100);
  const PageRange head = layout_.Pages(cycle_.back().weight);
  for (PageId page = head.begin + 1; page < head.end; ++page)
    EXPECT_GE(plan.slots[page], plan.ring_slots);
}

TEST_F(PackedPlans, TheLapThatCanCrossBetweenStepsStreams) {
  const Plan plan = Plans(50).back();
  for (const Fill& fill : plan.fills) {
    if (fill.streams() && fill.after < 0) {
      EXPECT_FALSE(IsKeptPacked(plan, fill.page)) << fill.page;
    }
  }
}

TEST_F(PackedPlans, AtFourFifthsNothingStreamsAndNoMoreIsDecodedThanThatTakes) {
  const Plan plan = Plans(80).back();
  EXPECT_EQ(plan.streamed_bytes, 0U);
  EXPECT_LT(plan.decoded_bytes, manifest_.bytes() * 6 / 10);
}

TEST_F(PackedPlans, PagesThatDoNotShrinkStayResidentIfTheyCan) {
  for (PageId page = 0; page < layout_.page_count(); page += 5) sizes_.pages[page] = 0;
  const Plan roomy = Plans(50).back();
  ExpectSound(roomy, 50);
  for (PageId page = 0; page < layout_.page_count(); page += 5)
    EXPECT_GE(roomy.slots[page], roomy.ring_slots);
  ExpectSound(Plans(15).back(), 15);
  std::ranges::fill(sizes_.pages, 0);
  EXPECT_EQ(Plans(50).size(), 1U);
}

TEST_F(PackedPlans, ABudgetThatMovesALittleLeavesWhatStaysWhereItIs) {
  for (const size_t which : {2, 4}) {
    const Plan present = Plans(50).at(which);
    for (const int percent : {49, 51}) {
      SCOPED_TRACE(::testing::PrintToString(std::pair(which, percent)));
      std::vector<Plan> plans = Plans(percent);
      PreferRefitted(std::span(plans).subspan(1), present, layout_, Units(percent), sizes_);
      const Plan& plan = plans.at(which);
      ExpectSound(plan, percent);
      EXPECT_TRUE(IsRefitOf(plan, present));
      Bytes moved = 0;
      for (PageId page = 0; page < layout_.page_count(); ++page) {
        const bool is_kept = IsKeptPacked(plan, page) || IsKeptPacked(present, page);
        if (is_kept && plan.packed[page] != present.packed[page]) moved += sizes_.pages[page];
      }
      EXPECT_LT(moved, kModel * 2 / 100);
    }
  }
}

TEST_F(PackedPlans, APlanIsMadeAnewAfterALargeFallOrIfAKeptPageHasGrown) {
  const Plan present = Plans(50).back();
  const auto is_refitted = [&](int percent) {
    std::vector<Plan> plans = Plans(percent);
    PreferRefitted(std::span(plans).subspan(1), present, layout_, Units(percent), sizes_);
    ExpectSound(plans.back(), percent);
    return plans.back().packed != Plans(percent).back().packed;
  };
  EXPECT_TRUE(is_refitted(46));
  EXPECT_FALSE(is_refitted(40));
  for (Bytes& bytes : sizes_.pages) bytes += 4 * kKiB;
  EXPECT_FALSE(is_refitted(46));
}

TEST_F(PackedPlans, TheLongerTheComputeTheLessIsDecoded) {
  const std::vector<Plan> plans = Plans(50);
  PackingChoice choice = WithDecoder();
  EXPECT_EQ(Settle(choice, plans, Seconds(0.02)), std::pair(plans.size() - 1, 1));
  EXPECT_EQ(Settle(choice, plans, Seconds(0.3)), std::pair(size_t{0}, 1));
  EXPECT_EQ(Settle(choice, plans, Seconds(0.14)), std::pair(size_t{0}, 0));
  EXPECT_EQ(Settle(choice, plans, Seconds(0.105)), std::pair(size_t{1}, 1));
  EXPECT_EQ(Settle(choice, plans, Seconds(0.02)), std::pair(plans.size() - 1, 1));
}

TEST_F(PackedPlans, SavingRamIsWorthASlightlyLongerStep) {
  const std::vector<Plan> plans = Plans(50);
  PackingChoice choice = WithDecoder();
  ASSERT_EQ(Settle(choice, plans, Seconds(0.5)), std::pair(size_t{0}, 0));
  choice.PreferPacking(true);
  EXPECT_EQ(choice.Choose(plans, layout_, shares_), 1U);
  EXPECT_EQ(Settle(choice, plans, Seconds(0.5)), std::pair(size_t{1}, 0));
}

TEST_F(PackedPlans, OneLongStepAmongShortOnesChangesNothing) {
  const std::vector<Plan> plans = Plans(50);
  PackingChoice choice = WithDecoder();
  ASSERT_GT(Settle(choice, plans, Seconds(0.02)).first, 0U);
  for (int prompt = 0; prompt < 3; ++prompt) {
    EXPECT_FALSE(choice.Observe({Seconds(0.3), Seconds(0.3)}));
    EXPECT_FALSE(choice.Observe({Seconds(0.03), Seconds(0.07)}));
  }
}

TEST_F(PackedPlans, ADecoderSlowerThanTheLinkIsNotUsedUnlessThatIsAsked) {
  const std::vector<Plan> plans = Plans(80);
  PackingChoice choice = WithDecoder(1e9);
  EXPECT_EQ(Settle(choice, plans, Seconds(0.02), {10e9, 1e9}), std::pair(size_t{0}, 0));
  EXPECT_EQ(WithDecoder(1e9, true).Choose(plans, layout_, shares_), plans.size() - 1);
}

TEST_F(PackedPlans, RatesThatProveWrongCauseEverFewerSwitches) {
  const std::vector<Plan> plans = Plans(50);
  PackingChoice slow_link = WithDecoder();
  EXPECT_EQ(Settle(slow_link, plans, Seconds(0.02), {10e9, kRates.decoder}),
            std::pair(plans.size() - 1, 1));
  PackingChoice slow_decoder = WithDecoder();
  EXPECT_THAT(Settle(slow_decoder, plans, Seconds(0.02), {kRates.link, 20e9}, 200),
              ::testing::Pair(0, 14))
      << "one more try after 2, 4, 8, 16, 32 and 64 steps";
}

}  // namespace
}  // namespace libpager
