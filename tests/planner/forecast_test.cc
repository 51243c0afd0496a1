#include <gmock/gmock.h>

#include "libpager/base/error.h"
#include "tests/planner/llama.h"

namespace libpager::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

class Forecasts : public ::testing::Test {
 protected:
  static Machine Gpu(std::vector<Bytes> memory) {
    return {.kind = {.packing = PackingUse::kOff},
            .memory = std::move(memory),
            .link_rate = 10e9,
            .ram = 64 * kGiB};
  }
  Workload Taking(Seconds compute) const {
    return {.models = {llama_.view()}, .compute = {compute}};
  }

  const Llama llama_{4096};
};

TEST_F(Forecasts, TheLinkTakesItsBytesAndAnOverheadForEachCopy) {
  const Forecast forecast = MakeForecast(Taking(Seconds(0)), Gpu({kGiB}));
  const auto copies = static_cast<double>(forecast.networks[0].parts[0].timeline.copies.size());
  EXPECT_NEAR(forecast.step.count(),
              static_cast<double>(forecast.streamed_bytes) / 10e9 + copies * 4e-6, 1e-9);
  EXPECT_EQ(forecast.limit, Limit::kLink);
}

TEST_F(Forecasts, TheNoCostBudgetIsFreeAndNearTheSmallest) {
  for (const Seconds compute : {Seconds(0.02), Seconds(0.1), Seconds(0.2)}) {
    SCOPED_TRACE(compute.count());
    const Bytes budget = *MakeForecast(Taking(compute), Gpu({0})).no_cost_budget_bytes;
    EXPECT_LE(MakeForecast(Taking(compute), Gpu({budget})).step / compute, 1.02);
    EXPECT_GT(MakeForecast(Taking(compute), Gpu({budget / 100 * 95})).step / compute, 1.02);
  }
}

TEST_F(Forecasts, TheDiskReadsWhatRamCannotHold) {
  Machine machine = Gpu({kGiB});
  machine.ram = kGiB + 256 * kMiB;
  machine.ram_limit = "/sys/fs/cgroup/memory.max";
  const Forecast without_rate = MakeForecast(Taking(Seconds(0.01)), machine);
  EXPECT_TRUE(without_rate.is_lower_bound);
  EXPECT_THAT(without_rate.unknown, Contains(HasSubstr("disk rate")));
  EXPECT_THAT(without_rate.assumptions, Contains(HasSubstr(machine.ram_limit)));

  machine.disk_rate = 1e9;
  const Forecast forecast = MakeForecast(Taking(Seconds(0.01)), machine);
  EXPECT_TRUE(forecast.complete());
  // Of the host budget, a part is for reading ahead and for staging.
  EXPECT_GT(forecast.disk_bytes, forecast.streamed_bytes - 256 * kMiB);
  EXPECT_LT(forecast.disk_bytes, forecast.streamed_bytes - 128 * kMiB);
  EXPECT_NEAR(forecast.step.count(), static_cast<double>(forecast.disk_bytes) / 1e9, 1e-6);
}

TEST_F(Forecasts, DevicesTakeWholeConsecutiveBlocksWithTheirCaches) {
  Machine machine = Gpu({512 * kMiB, 1536 * kMiB});
  machine.is_whole_card = true;
  const Forecast forecast = MakeForecast(Taking(Seconds(0.01)), machine);
  ASSERT_EQ(forecast.networks[0].parts.size(), 2U);
  int next = 0;
  for (const PartForecast& part : forecast.networks[0].parts) {
    const int first = next;
    for (const BlockForecast& block : part.blocks) {
      if (!block.is_block) continue;
      EXPECT_EQ(block.name, Format("model.layers.{}", next++));
    }
    const DeviceForecast& device = forecast.devices[part.device];
    EXPECT_EQ(next - first, part.device == 0 ? 4 : 12);
    EXPECT_EQ(device.kv_cache_bytes, kKvBytesPerToken * 4096 / 16 * (next - first));
    EXPECT_LE(part.device_bytes() + device.bookkeeping_bytes, device.budget_bytes);
  }
}

TEST_F(Forecasts, AFirstStepCopiesTheResidentPagesToo) {
  const Forecast forecast = MakeForecast(Taking(Seconds(0.001)), Gpu({8 * kGiB}));
  EXPECT_NEAR(forecast.step.count(), 0.001, 1e-9);
  const Bytes read = llama_.bytes() - forecast.networks[0].parts[0].blocks[0].bytes;
  EXPECT_NEAR(forecast.first_step.count(), static_cast<double>(read) / 10e9, 0.004);
}

TEST_F(Forecasts, AModelWithNoShareIsFetchedOnDemand) {
  const Workload two{.models = {llama_.view(), llama_.view()}, .compute = {Seconds(1)}};
  const Forecast forecast =
      MakeForecast(two, Gpu({MakeForecast(two, Gpu({0})).total.minimum_budget_bytes}));
  ASSERT_TRUE(forecast.fits);
  const NetworkForecast& second = forecast.networks[1];
  EXPECT_NEAR(second.step.count(), 1 + second.link_time.count(), 1e-9);
  EXPECT_THAT(forecast.unknown, Contains(HasSubstr("no share")));
}

TEST_F(Forecasts, AnAbsurdContextDoesNotOverflow) {
  Machine machine = Gpu({80 * kGiB});
  machine.is_whole_card = true;
  EXPECT_FALSE(
      MakeForecast({.models = {llama_.view()}, .context = 1ULL << 60, .batch = 1ULL << 60}, machine)
          .fits);
}

TEST_F(Forecasts, TheCurveFallsFromTheMinimumToTheComputeTime) {
  const std::vector<CurvePoint> curve = StepCurve(Taking(Seconds(0.01)), Gpu({kGiB}), 5);
  EXPECT_TRUE(std::ranges::is_sorted(curve, std::greater(), &CurvePoint::step));
  EXPECT_GT(curve.front().step.count(), 0.25);
  EXPECT_NEAR(curve.back().step.count(), 0.01, 1e-9);
}

}  // namespace
}  // namespace libpager::test
