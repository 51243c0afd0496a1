// The contract for a model that has packed itself.
#include "tests/paging/keeping.h"
#include "tests/support/captured_step.h"

namespace libpager::test {
namespace {

using ::testing::Gt;
using ::testing::Pair;

std::vector<Setting> SettingsThatPack() {
  std::vector<Setting> settings = SettingsUnderTest();
  std::erase_if(settings, [](const Setting& setting) {
    return setting.label != "cuda_direct" && (kUnderSanitizer || setting.label != "host");
  });
  return settings;
}

class Packed : public Keeping {
 protected:
  void SetUp() override {
    Keeping::SetUp();
    if (IsSkipped()) return;
    model_.emplace(page());
    pager_.emplace(Options(70 * unit()));
    vbar_.emplace(*pager_, model_->model);
    address_ = vbar_->Pin(0, stream_).Address(0);
    SteadyStep(*vbar_, *model_);
  }
  void TearDown() override {
    vbar_.reset();
    pager_.reset();
    Keeping::TearDown();
  }

  // What a step uploads and decodes once it is steady again.
  std::pair<Bytes, Bytes> StepAt(Bytes pages) {
    pager_->SetBudget(pages * unit());
    EXPECT_LE(pager_->Stats().device_bytes, pages * unit());
    const pager_stats step = SteadyStep(*vbar_, *model_);
    return {step.uploaded_bytes, step.decoded_bytes};
  }

  const ScopedVariable always_{"PAGER_PACKING", "always"};
  std::optional<PackableModel> model_;
  std::optional<pager::Pager> pager_;
  std::optional<pager::Vbar> vbar_;
  const void* address_ = nullptr;
};
INSTANTIATE_TEST_SUITE_P(On, Packed, ::testing::ValuesIn(SettingsThatPack()),
                         ::testing::PrintToStringParamName());

TEST_P(Packed, NothingCrossesTheLinkOnceThePackedModelFitsAndTheBudgetCanMove) {
  const pager_stats before = vbar_->Stats();
  EXPECT_THAT(StepAt(70), Pair(0, Gt(0)));
  ExpectSteady(before, vbar_->Stats(), 0);
  Steps(*vbar_, *model_, stream_);  // Its decodes are still queued when the budget falls.
  EXPECT_THAT(StepAt(30), Pair(Gt(0), Gt(0)));
  EXPECT_THAT(StepAt(170), Pair(0, 0));
  EXPECT_TRUE(path() == MemoryPath::kPlain || vbar_->Pin(0, stream_).Address(0) == address_);
  vbar_->Unload();
  EXPECT_LE(pager_->Stats().device_bytes, 6 * unit());
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ::testing::IsEmpty());
}

TEST_P(Packed, PinsInAnyOrderOnTwoStreamsAreRight) {
  void* other = NewStream();
  for (uint32_t use = 0; use < 70; ++use)
    Use(*vbar_, *model_, use * use * 7 % model_->size(), use % 3 == 0 ? other : stream_);
  // So much at once that the packed buffers must give way.
  std::vector<pager::Lease> leases;
  leases.reserve(22);
  for (uint32_t id = 0; id < 22; ++id)
    Read(other, leases.emplace_back(vbar_->Pin(id, other)).Address(id), model_->contents[id]);
  leases.clear();
  Step(*vbar_, *model_);
  EXPECT_LE(pager_->Stats().peak_device_bytes, pager_->Stats().budget_bytes);
}

TEST_P(Packed, AGraphDecodesAlsoAfterOtherStepsAnEvictionAndAnotherPlan) {
  if (staged()) GTEST_SKIP() << "a graph needs direct copies";
  pager_->SetBudget(35 * unit());
  CapturedStep graph(device(), *vbar_, *model_);
  graph.Capture({stream_});
  void* other = NewStream();
  const std::vector<std::function<void()>> between{[] {}, [&] { Steps(*vbar_, *model_, other); },
                                                   [&] { vbar_->Unload(); },
                                                   [&] {
                                                     pager_->SetBudget(100 * unit());
                                                     Steps(*vbar_, *model_, other);
                                                   }};
  for (const std::function<void()>& change : between) {
    change();
    const Bytes decoded = vbar_->Stats().decoded_bytes;
    graph.Launch(stream_);
    EXPECT_GT(vbar_->Stats().decoded_bytes - decoded, model_->bytes / 2);
    for (uint32_t id = 20; id < 40; ++id) Use(*vbar_, *model_, id, other);
    graph.Check();
    EXPECT_LE(pager_->Stats().device_bytes, pager_->Stats().budget_bytes);
  }
}

}  // namespace
}  // namespace libpager::test
