// A forecast must give the very bytes that a pager then uses.
#include <gmock/gmock.h>

#include "libpager/api/machine.h"
#include "libpager/pack/cache.h"
#include "pager/pager.hpp"
#include "tests/planner/llama.h"
#include "tests/sim/sim.h"
#include "tests/support/packed_model.h"
#include "tests/support/settle.h"

namespace libpager::test {
namespace {

struct DeviceSetting {
  const char* device;
  Bytes pinning_budget;
};

void PrintTo(const DeviceSetting& setting, std::ostream* out) {
  *out << setting.device << " locking " << setting.pinning_budget;
}

void Step(pager::Vbar& vbar, const pager::Model& model) {
  for (uint32_t weight = 0; weight < model.Info().weight_count; ++weight) {
    const bool is_table = model.Weight(weight).flags == PAGER_TENSOR_TABLE;
    vbar.Pin(weight, nullptr, is_table ? PAGER_PIN_ROWS : 0).Unpin();
  }
}

// What a step adds to the running counts, once the pager has settled.
pager_stats SteadyStep(pager::Vbar& vbar, const pager::Model& model) {
  Settle(vbar, [&] { Step(vbar, model); });
  const pager_stats before = vbar.Stats();
  Step(vbar, model);
  pager_stats step = vbar.Stats();
  step.staged_bytes -= before.staged_bytes;
  step.decoded_bytes -= before.decoded_bytes;
  step.disk_bytes -= before.disk_bytes;
  return step;
}

class Agreement : public ::testing::TestWithParam<DeviceSetting> {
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

  static void ExpectSame(const Footprint& predicted, const pager_stats& stats) {
    EXPECT_EQ(predicted.resident_bytes, stats.resident_bytes);
    EXPECT_EQ(predicted.ring_bytes, stats.ring_bytes);
    EXPECT_EQ(predicted.streamed_bytes, stats.streamed_bytes_per_step);
  }

  const ScopedVariable raw_{"PAGER_PACKING", "off"};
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

TEST_P(Agreement, WithoutRegistration) {
  const ScopedVariable unregistered("PAGER_REGISTRATION", "0");
  const Bytes budget = llama_.bytes() / 2;
  pager::Pager pager = OpenPager(budget);
  pager::Vbar vbar(pager, model_);
  const pager_stats step = SteadyStep(vbar, model_);
  const Forecast forecast = Predict({{llama_.view()}}, budget);
  const double near = static_cast<double>(budget) / 100;  // Its second plan starts from its first.
  EXPECT_EQ(forecast.device_bytes(), step.resident_bytes + step.ring_bytes);
  EXPECT_NEAR(forecast.streamed_bytes, step.streamed_bytes_per_step, near);
  EXPECT_NEAR(forecast.pinned_copy_bytes, step.pinned_host_bytes, near);
  // Readers run up to a ring ahead of the step.
  EXPECT_NEAR(forecast.staged_bytes, step.staged_bytes,
              near + static_cast<double>(step.ring_bytes));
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
  if (first.get()->vbar->pager().link().device().info().path == MemoryPath::kPlain) {
    // A slot may find no hole between the other model's frames.
    const auto streamed = static_cast<double>(pager.Stats().streamed_bytes_per_step);
    EXPECT_NEAR(static_cast<double>(together.streamed_bytes), streamed, streamed / 20);
    return;
  }
  ExpectSame(together.networks[0], first.Stats());
  ExpectSame(together.networks[1], second.Stats());
}

struct HostSetting {
  const char* label;
  bool registers;
  Bytes pinning_pages;
  Bytes host_pages;
  bool has_cache = false;
};

void PrintTo(const HostSetting& setting, std::ostream* out) { *out << setting.label; }

using PackedAgreement = ::testing::TestWithParam<HostSetting>;

TEST_P(PackedAgreement, OnceThePagerHasSettled) {
  constexpr Bytes kPage = 64 * kKiB;
  ASSERT_TRUE(sim::Reset({.granularity = kPage}));
  const auto& [label, registers, pinning_pages, host_pages, has_cache] = GetParam();
  const ScopedVariable always("PAGER_PACKING", "always");
  const ScopedVariable registration("PAGER_REGISTRATION", registers ? "1" : "0");
  // With two bits in a byte, and a code for each of these small pages, it packs as bf16 does.
  const TestModel model(
      std::vector(60, 2 * kPage),
      [](uint32_t, pager_tensor& tensor, const std::string&) { tensor.dtype = "BF16"; }, 3);
  const ScopedVariable caches("XDG_CACHE_HOME", FolderOf(model.path));
  const Manifest& manifest = *model.model.get()->manifest;
  if (has_cache) WriteCaches(manifest);
  const Bytes budget = 50 * kPage;
  pager::Pager pager({.device = "cuda",
                      .budget = budget,
                      .pinning_budget = pinning_pages * kPage,
                      .host_budget = host_pages * kPage});
  pager::Vbar vbar(pager, model.model);
  const Bytes registered = vbar.Stats().pinned_host_bytes;
  const pager_stats step = SteadyStep(vbar, model.model);

  // What is read ahead may count for either of two steps.
  constexpr Bytes kSteps = 12;
  const Bytes read_before = vbar.Stats().disk_bytes;
  for (Bytes more = 0; more < kSteps && step.disk_bytes > 0; ++more) Step(vbar, model.model);
  const Bytes disk_bytes = (vbar.Stats().disk_bytes - read_before) / kSteps;

  Machine machine =
      CompleteMachine({.memory = {budget}, .host_budget = host_pages * kPage}, "auto", 64 * kGiB);
  machine.pinning_budget = pinning_pages * kPage;
  const ModelView view{.manifest = &manifest, .has_packed_cache = HasPackedCache(manifest)};
  const Forecast forecast = MakeForecast({.models = {view}}, machine);
  const double near = 0.03 * static_cast<double>(model.bytes);
  EXPECT_GT(forecast.decoded_bytes, 0U);
  EXPECT_NEAR(forecast.resident_bytes, step.resident_bytes, near);
  EXPECT_EQ(forecast.ring_bytes, step.ring_bytes);
  EXPECT_NEAR(forecast.packed_bytes, step.packed_bytes, near);
  EXPECT_NEAR(forecast.streamed_bytes, step.streamed_bytes_per_step, near);
  EXPECT_NEAR(forecast.decoded_bytes, step.decoded_bytes, near + 2 * kPage);
  // A page from disk is staged too if it is wanted before it has been read ahead.
  EXPECT_NEAR(forecast.staged_bytes, step.staged_bytes,
              near + static_cast<double>(step.ring_bytes + step.disk_bytes));
  // The errors in what streams and in what is pinned add up, and those bytes are packed to 0.7.
  EXPECT_NEAR(forecast.disk_bytes, disk_bytes, 2 * near / 0.7);
  EXPECT_NEAR(forecast.pinned_copy_bytes, step.pinned_host_bytes - registered, near);
}

INSTANTIATE_TEST_SUITE_P(Hosts, PackedAgreement,
                         ::testing::Values(HostSetting{"ample", true, 1000, 1000},
                                           HostSetting{"little_ram", true, 1000, 150},
                                           HostSetting{"little_pinning", false, 20, 1000},
                                           HostSetting{"barely_in_ram", false, 1000, 140},
                                           HostSetting{"from_disk", false, 1000, 36},
                                           HostSetting{"from_a_cache", false, 1000, 20, true}),
                         ::testing::PrintToStringParamName());

TEST(ThisMachine, GivesItsFreeMemoryAndIsNotNeededForABudget) {
  ASSERT_TRUE(sim::Reset({.granularity = 4096}));
  const Machine read = CompleteMachine({}, "auto", std::nullopt);
  EXPECT_TRUE(read.is_whole_card);
  EXPECT_FALSE(read.kind.is_host);
  EXPECT_THAT(read.memory, ::testing::ElementsAre(::testing::Gt(0U)));

  sim::InjectFault({.name = "cuDevicePrimaryCtxRetain", .for_good = true});
  EXPECT_THAT(CompleteMachine({.memory = {kGiB}}, "auto", std::nullopt).kind,
              ::testing::Field(&DeviceKind::granularity, 2 * kMiB));
}

INSTANTIATE_TEST_SUITE_P(Devices, Agreement,
                         ::testing::Values(DeviceSetting{"host", kGiB}, DeviceSetting{"cuda", kGiB},
                                           DeviceSetting{"cuda", 0}));

}  // namespace

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Contract);  // It comes with the rig.

}  // namespace libpager::test
