#include <gmock/gmock.h>

#include <cmath>

#include "pager/pager.hpp"
#include "tests/planner/llama.h"
#include "tests/support/temp_folder.h"

namespace libpager::test {
namespace {

using ::testing::HasSubstr;

class PlanAbi : public ::testing::Test {
 protected:
  pager_status Create(const pager_plan_options& options, const pager_model* model) {
    pager_plan* plan = nullptr;
    const pager_status status = pager_plan_create(&model, 1, &options, &plan);
    EXPECT_EQ(plan != nullptr, status == PAGER_OK);
    pager_plan_destroy(plan);
    return status;
  }

  const Llama llama_{4096};
  const pager::Model model_{llama_.path()};
  uint64_t memory_ = kGiB;
  double compute_ = 0.05;
  pager_plan_options options_{.struct_size = sizeof(pager_plan_options),
                              .device = "cuda",
                              .memory = &memory_,
                              .device_count = 1,
                              .compute_seconds = &compute_,
                              .compute_count = 1,
                              .ram = 64 * kGiB};
};

TEST_F(PlanAbi, GivesTheOneForecastAndOutlivesItsModel) {
  options_.link_rate = pager::ParseRate("10GB/s");
  compute_ = pager::ParseDuration("20ms");
  const pager::Plan plan = [&] {
    const pager::Model model(llama_.path());
    return pager::Plan({model}, options_);
  }();
  const Forecast expected = MakeForecast({.models = {llama_.view()}, .compute = {Seconds(0.02)}},
                                         {.memory = {kGiB}, .link_rate = 10e9, .ram = 64 * kGiB});
  EXPECT_THAT(plan.Forecast(),
              ::testing::FieldsAre(
                  sizeof(pager_forecast), 1, 1, llama_.bytes(), kGiB,
                  expected.total.minimum_budget_bytes, *expected.no_cost_budget_bytes,
                  expected.resident_bytes, expected.ring_bytes, expected.streamed_bytes,
                  expected.step.count(), expected.packed_bytes, expected.pinned_copy_bytes,
                  expected.decoded_bytes, expected.staged_bytes, *expected.tokens_per_second));
  EXPECT_THAT(plan.Json(), HasSubstr(R"("limited_by": "link")"));
}

TEST_F(PlanAbi, NotFittingIsAnAnswer) {
  memory_ = kMiB;
  options_.compute_count = 0;
  const pager_forecast forecast = pager::Plan({model_}, options_).Forecast();
  EXPECT_EQ(forecast.fits, 0U);
  EXPECT_EQ(forecast.no_cost_budget_bytes, UINT64_MAX);
  EXPECT_TRUE(std::isinf(forecast.step_seconds));
}

TEST_F(PlanAbi, TakesTheCacheOfAnAssumedOrAGivenContextFromACard) {
  options_.flags = PAGER_PLAN_WHOLE_CARD;
  options_.reserve = options_.headroom = PAGER_PLAN_NOTHING;
  const pager::Plan assumed({model_}, options_);
  EXPECT_EQ(assumed.Forecast().budget_bytes, kGiB - 4096 * kKvBytesPerToken);
  EXPECT_THAT(assumed.Json(), HasSubstr("4096 tokens (assumed; the model allows 262144)"));
  options_.context = 8192;
  EXPECT_EQ(pager::Plan({model_}, options_).Forecast().budget_bytes,
            kGiB - 8192 * kKvBytesPerToken);
}

TEST_F(PlanAbi, ADeclaredModelCountsThoughItsWorkingMemoryIsUnknown) {
  pager::Model tower;
  const auto unread = [](void*, uint64_t, void*, uint64_t) { return 1; };
  tower.Add({.name = "\xff<broken>", .bytes = 64 * kMiB, .read = unread});
  options_.flags = PAGER_PLAN_WHOLE_CARD;
  const pager::Plan plan({model_, tower}, options_);
  EXPECT_EQ(plan.Forecast().model_bytes, llama_.bytes() + 64 * kMiB);
  EXPECT_EQ(plan.Forecast().complete, 0U);
  EXPECT_THAT(plan.Json(), HasSubstr("working memory of model 1"));
  EXPECT_THAT(plan.Json(), HasSubstr("\\ufffd<broken>"));
}

TEST_F(PlanAbi, APaddedFileWarnsAndACutOneIsRefused) {
  const Bytes size = std::filesystem::file_size(llama_.path());
  std::filesystem::resize_file(llama_.path(), size + 64);
  const pager::Model padded(llama_.path());
  EXPECT_THAT(pager::Plan({padded}, options_).Json(), HasSubstr("64 bytes"));
  std::filesystem::resize_file(llama_.path(), size - 64);
  EXPECT_THAT([&] { return pager::Model(llama_.path()); },
              ::testing::ThrowsMessage<pager::Error>(HasSubstr(std::to_string(size - 64))));
}

TEST_F(PlanAbi, OnlyAnUnknownTypeWarns) {
  const TempFolder folder;
  for (const std::string dtype : {"F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_INVENTED"}) {
    const pager::Model model(folder.Write("m.safetensors", Safetensors({{"w", dtype, {8, 8}}})));
    const pager::Plan plan({model}, options_);
    EXPECT_EQ(plan.Forecast().model_bytes, 64U);
    EXPECT_EQ(plan.Json().find(R"("warnings": [])") == std::string::npos, dtype == "F8_INVENTED");
  }
}

TEST_F(PlanAbi, AnOlderCallersStructsWork) {
  options_.flags = ~uint64_t{0};
  options_.struct_size = offsetof(pager_plan_options, context);
  EXPECT_EQ(Create(options_, model_.get()), PAGER_OK);
  options_.flags = 0;
  pager_forecast forecast{.struct_size = offsetof(pager_forecast, budget_bytes), .budget_bytes = 7};
  ASSERT_EQ(pager_plan_get_forecast(pager::Plan({model_}, options_).get(), &forecast), PAGER_OK);
  EXPECT_EQ(forecast.model_bytes, llama_.bytes());
  EXPECT_EQ(forecast.budget_bytes, 7U);
}

TEST(ModelAbi, AFileThatWasTooShortCanBeAddedOnceItIsWhole) {
  const TempFolder folder;
  const std::string path = folder.Write("weights", "half");
  const pager_tensor tensor{.name = "w", .bytes = 8, .path = path.c_str()};
  pager::Model model;
  EXPECT_THROW(model.Add(tensor), pager::Error);
  folder.Write("weights", "complete");
  EXPECT_NO_THROW(model.Add(tensor));
}

TEST_F(PlanAbi, RefusesNonsense) {
  EXPECT_EQ(Create(options_, nullptr), PAGER_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(Create(options_, pager::Model().get()), PAGER_ERROR_INVALID_ARGUMENT);
  using Spoil = void (*)(pager_plan_options&);
  for (const Spoil spoil : std::initializer_list<Spoil>{
           [](auto& options) { options.struct_size = 0; },
           [](auto& options) { options.memory = nullptr; },
           [](auto& options) { options.device = "cuda:x"; },
           [](auto& options) { options.link_rate = 25; },
           [](auto& options) { options.disk_rate = NAN; },
           [](auto& options) { options.reserve = kGiB; },
           [](auto& options) { options.flags = PAGER_PLAN_TOGETHER | PAGER_PLAN_IN_TURN; }}) {
    pager_plan_options options = options_;
    spoil(options);
    EXPECT_EQ(Create(options, model_.get()), PAGER_ERROR_INVALID_ARGUMENT);
  }
  options_.flags = 8;
  EXPECT_EQ(Create(options_, model_.get()), PAGER_ERROR_UNSUPPORTED);
}

}  // namespace
}  // namespace libpager::test
