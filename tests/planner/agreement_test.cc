// A forecast must give the very bytes that a pager then uses.
#include <gmock/gmock.h>

#include "libpager/api/machine.h"
#include "pager/pager.hpp"
#include "tests/planner/llama.h"
#include "tests/sim/sim.h"

namespace libpager::test {
namespace {

struct Setting {
  const char* device;
  Bytes pinning_budget;
};

void PrintTo(const Setting& setting, std::ostream* out) {
  *out << setting.device << " locking " << setting.pinning_budget;
}

class Agreement : public ::testing::TestWithParam<Setting> {
 protected:
  // Pages this small give a small model the bookkeeping of a large one.
  void SetUp() override { ASSERT_TRUE(sim::Reset({.granularity = 4096})); }

  static Forecast Predict(const Workload& workload, Bytes budget,
                          std::optional<Bytes> host_budget = {}) {
    const bool on_gpu = std::string_view(GetParam().device) == "cuda";
    Machine machine = CompleteMachine({.memory = {budget}}, on_gpu ? "auto" : "host", 64 * kGiB);
    machine.pinning_budget = GetParam().pinning_budget;
    machine.host_budget = host_budget;
    return MakeForecast(workload, machine);
  }

  static pager::Pager OpenPager(Bytes budget, Bytes host_budget = 0) {
    const Bytes pinning = GetParam().pinning_budget;
    return pager::Pager({.device = GetParam().device,
                         .budget = budget,
                         .pinning_budget = pinning != 0 ? pinning : PAGER_NO_PINNING,
                         .host_budget = host_budget});
  }

  static void Step(pager::Vbar& vbar, const pager::Model& model) {
    for (uint32_t weight = 0; weight < model.Info().weight_count; ++weight) {
      const bool is_table = model.Weight(weight).flags == PAGER_TENSOR_TABLE;
      vbar.Pin(weight, nullptr, is_table ? PAGER_PIN_ROWS : 0).Unpin();
    }
  }

  static void ExpectSame(const Footprint& predicted, const pager_stats& stats) {
    EXPECT_EQ(predicted.resident_bytes, stats.resident_bytes);
    EXPECT_EQ(predicted.ring_bytes, stats.ring_bytes);
    EXPECT_EQ(predicted.streamed_bytes, stats.streamed_bytes_per_step);
  }

  const Llama llama_{128};
  const pager::Model model_{llama_.path()};
};

TEST_P(Agreement, OneModelAtAnyBudget) {
  const DeviceForecast limits = Predict({{llama_.view()}}, 0).total;
  for (const Bytes budget : {limits.minimum_budget_bytes, llama_.bytes() / 4, llama_.bytes() / 2,
                             limits.full_budget_bytes - 1, limits.full_budget_bytes}) {
    SCOPED_TRACE(budget);
    pager::Pager pager = OpenPager(budget);
    pager::Vbar vbar(pager, model_);
    Step(vbar, model_);
    const Forecast forecast = Predict({{llama_.view()}}, budget);
    ExpectSame(forecast, vbar.Stats());
    EXPECT_EQ(forecast.streamed_bytes == 0, budget == limits.full_budget_bytes);
  }
}

TEST_P(Agreement, UnderAHostBudget) {
  const Llama llama(384);
  const pager::Model model(llama.path());
  const Bytes budget = llama.bytes() / 4;
  for (const Bytes host_budget : {llama.bytes() / 2, llama.bytes()}) {
    SCOPED_TRACE(host_budget);
    pager::Pager pager = OpenPager(budget, host_budget);
    pager::Vbar vbar(pager, model);
    for (int step = 0; step < 2; ++step) Step(vbar, model);
    const Bytes before = vbar.Stats().disk_bytes;
    for (int step = 0; step < 2; ++step) Step(vbar, model);
    const Forecast forecast = Predict({{llama.view()}}, budget, host_budget);
    ExpectSame(forecast, vbar.Stats());
    const auto share = [&](Bytes bytes) { return 100 * bytes / llama.bytes(); };
    EXPECT_NEAR(share((vbar.Stats().disk_bytes - before) / 2), share(forecast.disk_bytes), 4);
    EXPECT_EQ(forecast.disk_bytes == 0, host_budget == llama.bytes());
  }
}

TEST_P(Agreement, OneByteUnderTheMinimumFails) {
  const Bytes budget = Predict({{llama_.view()}}, 0).total.minimum_budget_bytes - 1;
  EXPECT_FALSE(Predict({{llama_.view()}}, budget).fits);
  pager::Pager pager = OpenPager(budget);
  EXPECT_THROW(pager::Vbar(pager, model_), pager::Error);
}

TEST_P(Agreement, TwoModels) {
  const Llama draft(96);
  const pager::Model draft_model(draft.path());
  const Bytes budget = llama_.bytes() / 2;
  pager::Pager pager = OpenPager(budget);
  pager::Vbar first(pager, model_);
  pager::Vbar second(pager, draft_model);

  const Forecast in_turn = Predict({{llama_.view(), draft.view()}, Schedule::kInTurn}, budget);
  Step(first, model_);
  ExpectSame(in_turn.networks[0], first.Stats());

  for (int round = 0; round < 3; ++round) {
    Step(second, draft_model);
    Step(first, model_);
  }
  const Forecast together = Predict({{llama_.view(), draft.view()}}, budget);
  ExpectSame(together.networks[0], first.Stats());
  ExpectSame(together.networks[1], second.Stats());
}

TEST(ThisMachine, GivesItsFreeMemoryAndIsNotNeededForABudget) {
  ASSERT_TRUE(sim::Reset({.granularity = 4096}));
  const Machine read = CompleteMachine({}, "auto", {});
  EXPECT_TRUE(read.is_whole_card);
  EXPECT_FALSE(read.kind.is_host);
  EXPECT_THAT(read.memory, ::testing::ElementsAre(::testing::Gt(0U)));

  sim::InjectFault({.name = "cuDevicePrimaryCtxRetain", .for_good = true});
  EXPECT_THAT(CompleteMachine({.memory = {kGiB}}, "auto", {}).kind,
              ::testing::Field(&DeviceKind::granularity, 2 * kMiB));
}

INSTANTIATE_TEST_SUITE_P(Devices, Agreement,
                         ::testing::Values(Setting{"host", kGiB}, Setting{"cuda", kGiB},
                                           Setting{"cuda", 0}));

}  // namespace
}  // namespace libpager::test
