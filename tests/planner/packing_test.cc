// Forecasts of packing, and of pinned copies.
#include <gmock/gmock.h>

#include "libpager/api/machine.h"
#include "libpager/pack/page_index.h"
#include "libpager/plan/packed_estimate.h"
#include "tests/planner/llama.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

// Of a page that holds these tensors, each a type and its bytes.
Bytes EstimateOf(std::initializer_list<std::pair<const char*, Bytes>> tensors) {
  Manifest manifest;
  for (const auto& [dtype, bytes] : tensors) {
    const std::string name = std::to_string(manifest.tensors().size());
    manifest.Add({.name = name,
                  .dtype = dtype,
                  .bytes = bytes,
                  .origin = CallerCallback{[](void*, uint64_t, void*, uint64_t) { return 0; }}},
                 "weight");
  }
  return EstimatePackedSizes(manifest, Layout::OfWholeWeights(manifest, 4096), 4096).pages.at(0);
}

TEST(PackedEstimate, GoesByTypeAndByTheEncodersRules) {
  constexpr Bytes kBytes = Bytes{1000} * kTileBytes;
  EXPECT_NEAR(EstimateOf({{"F8_E5M2", kBytes}}), 0.845 * kBytes, 1);
  EXPECT_NEAR(EstimateOf({{"BF16", kBytes}, {"Q4_K", kBytes}}), 1.69 * kBytes, 1);
  EXPECT_EQ(EstimateOf({{"Q8_0", kBytes}}), 0U);
  EXPECT_EQ(EstimateOf({{"BF16", kTileBytes - 2}}), 0U);
  EXPECT_NEAR(EstimateOf({{"BF16", 2 * kTileBytes - 2}}), 1.69 * kTileBytes, 4);
  EXPECT_GT(EstimateOf({{"BF16", PageIndex::kLargestPage}}), 0U);
  EXPECT_EQ(EstimateOf({{"BF16", PageIndex::kLargestPage + 2}}), 0U);
  for (const Bytes tiles : {9, 10}) {
    const Bytes packed = kTileBytes * (10000 - 31 * tiles) / 100;
    EXPECT_EQ(EstimateOf({{"BF16", tiles * kTileBytes}, {"U8", (100 - tiles) * kTileBytes}}) > 0,
              Shrinks({Bytes{100} * kTileBytes, packed}));
  }
}

class PackedForecasts : public ::testing::Test {
 protected:
  Forecast Predict(Seconds compute) const {
    return MakeForecast({.models = {llama_.view()}, .compute = {compute}, .batch = 4}, machine_);
  }
  Forecast PredictRaw(Seconds compute) {
    const PackingUse packing = std::exchange(machine_.kind.packing, PackingUse::kOff);
    Forecast forecast = Predict(compute);
    machine_.kind.packing = packing;
    return forecast;
  }

  static constexpr Seconds kLight{0.01};
  const Llama llama_{4096};
  Machine machine_{.memory = {llama_.bytes() / 2}, .link_rate = 10e9, .ram = 64 * kGiB};
};

TEST_F(PackedForecasts, ItPacksOnlyWhereThatIsFaster) {
  const Forecast raw = PredictRaw(kLight);
  const Forecast packed = Predict(kLight);
  EXPECT_LT(packed.step, 0.5 * raw.step);
  EXPECT_LE(packed.device_bytes() + packed.total.bookkeeping_bytes, packed.total.budget_bytes);
  EXPECT_GT(packed.total.bookkeeping_bytes, raw.total.bookkeeping_bytes);
  EXPECT_GT(packed.first_step, raw.step);
  EXPECT_DOUBLE_EQ(*packed.tokens_per_second, 4 / packed.step.count());
  EXPECT_EQ(Predict(raw.step).decoded_bytes, 0U);
}

TEST_F(PackedForecasts, AModelThatFitsPackedWaitsForTheDecoderAlone) {
  machine_.memory = {llama_.bytes() * 8 / 10};
  machine_.pinning_budget = 0;
  const Forecast forecast = Predict(kLight);
  EXPECT_EQ(forecast.streamed_bytes + forecast.pinned_copy_bytes + forecast.staged_bytes, 0U);
  EXPECT_NEAR((forecast.step - kLight).count(), static_cast<double>(forecast.decoded_bytes) / 160e9,
              1e-6);
  for (const BlockForecast& block : forecast.networks[0].parts[0].blocks)
    EXPECT_EQ(block.streamed_bytes, 0U) << block.name;
}

TEST_F(PackedForecasts, ItGivesUpWhereTooFewPagesHaveRoomInRam) {
  machine_.memory = {240 * kMiB};  // The packed slots then cost more than they save.
  EXPECT_GT(Predict(kLight).decoded_bytes, 0U);
  machine_.pinning_budget = llama_.bytes();
  EXPECT_EQ(Predict(kLight).decoded_bytes, 0U);
}

TEST_F(PackedForecasts, ModelsShareTheRoomForCopies) {
  machine_.kind.registers_files = false;
  machine_.pinning_budget = kGiB;
  const Forecast forecast = MakeForecast({.models = {llama_.view(), llama_.view()}}, machine_);
  EXPECT_NEAR(forecast.pinned_copy_bytes, kGiB - 8 * kMiB, 8 * kMiB);
  EXPECT_GT(forecast.staged_bytes, kGiB);
}

TEST(PackedMachine, DoesNotPackWhereThePagerDoesNot) {
  const auto packing = [](const char* device) {
    return CompleteMachine({.memory = {kGiB}}, device, kGiB).kind.packing;
  };
  EXPECT_EQ(packing("cuda"), PackingUse::kAuto);
  EXPECT_EQ(packing("host"), PackingUse::kOff);
  for (const auto& [name, value] : {std::pair("PAGER_PACKING", "off"),
                                    {"PAGER_KERNELS", "0"},
                                    {"PAGER_MEMORY_PATH", "unaliased"}}) {
    const ScopedVariable variable(name, value);
    EXPECT_EQ(packing("cuda"), PackingUse::kOff) << name;
  }
}

}  // namespace
}  // namespace libpager::test
