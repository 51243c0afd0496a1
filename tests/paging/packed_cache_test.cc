// Packed caches, which stand in for the pages that RAM has no room for.
#include <fstream>

#include "tests/paging/keeping.h"
#include "tests/support/captured_step.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Cached : public Keeping {
 protected:
  void SetUp() override {
    Keeping::SetUp();
    if (!IsSkipped()) model_.emplace(page());
  }
  void TearDown() override {
    vbar_.reset();
    pager_.reset();
    Keeping::TearDown();
  }

  // The device has 30 pages of its 150, and RAM that many.
  void Open(Bytes in_ram = 16) {
    pager_options options = Options(70 * unit());  // A page is at most a 64th of this.
    options.host_budget = in_ram * unit();
    vbar_.emplace(pager_.emplace(options), model_->model);
    pager_->SetBudget(30 * unit());
  }

  pager_stats Steady() { return SteadyStep(*vbar_, *model_); }

  const ScopedVariable always_{"PAGER_PACKING", "always"};
  std::optional<CachedModel> model_;
  std::optional<pager::Pager> pager_;
  std::optional<pager::Vbar> vbar_;
};
INSTANTIATE_TEST_SUITE_P(On, Cached, ::testing::ValuesIn(SettingsThatKeep()),
                         ::testing::PrintToStringParamName());

TEST_P(Cached, WhatRamCannotHoldIsReadPackedUntilItIsEdited) {
  Open();
  EXPECT_LT(Step(*vbar_, *model_).disk_bytes, model_->bytes * 5 / 4) << "nothing is checked yet";
  const pager_stats step = Steady();
  EXPECT_GT(step.disk_bytes, 0U);
  EXPECT_LT(step.disk_bytes, step.uploaded_bytes + 10 * unit());
  EXPECT_LT(step.uploaded_bytes, model_->bytes / 2);

  const std::vector<std::string> originals = model_->contents;
  for (const uint32_t id : {20, 21, 22}) Overwrite(*vbar_, *model_, id);
  for (const uint32_t id : {30, 31}) Reverse(*vbar_, *model_, {id});
  for (int again = 0; again < 2; ++again) Step(*vbar_, *model_);
  vbar_->Revert();
  model_->contents = originals;
  EXPECT_LT(Steady().uploaded_bytes, model_->bytes / 2);
  EXPECT_LE(pager_->Stats().peak_host_bytes, pager_->Stats().host_budget_bytes);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

TEST_P(Cached, WithOrWithoutItTheDiskReadsAheadAndAllThroughTheStep) {
  if (path() == MemoryPath::kPlain) GTEST_SKIP() << "its pages are too few to spread";
  for (const bool has_cache : {true, false}) {
    vbar_.reset();
    if (!has_cache) std::filesystem::remove(model_->cache);
    Open(/*in_ram=*/24);
    const pager_stats step = Steady();
    EXPECT_LT(step.staged_bytes, step.disk_bytes / 4) << has_cache;
    const Bytes before = vbar_->Stats().disk_bytes;
    for (uint32_t id = 0; id < model_->size() / 2; ++id) Use(*vbar_, *model_, id, stream_);
    EXPECT_NEAR(vbar_->Stats().disk_bytes - before, step.disk_bytes / 2.0, step.disk_bytes / 6.0);
  }
}

TEST_P(Cached, OneThatIsDamagedGivesOneWarningAndNoWrongByte) {
  std::string noise(std::filesystem::file_size(model_->cache) / 2, '\0');
  for (size_t at = 0; at < noise.size(); ++at) noise[at] = static_cast<char>(at * at / 7);
  std::fstream(model_->cache, std::ios::in | std::ios::out).seekp(5000) << noise;
  Open();
  Steady();
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("is stale or damaged; it is")));
}

TEST_P(Cached, OneThatIsWrittenToWhileInUseIsAnErrorButARemovedOneIsNot) {
  Open();
  Steady();
  const std::string moved = model_->cache + ".old";
  std::filesystem::rename(model_->cache, moved);
  EXPECT_LT(Step(*vbar_, *model_).uploaded_bytes, model_->bytes / 2);
  for (uint32_t id = 0; id < 20; ++id) Use(*vbar_, *model_, id, stream_, kSlow / 5);
  if (!(std::fstream(moved, std::ios::in | std::ios::out) << std::string(model_->bytes / 8, 'x')))
    GTEST_SKIP() << "this system refuses the writer";
  EXPECT_FAILS(Step(*vbar_, *model_), PAGER_ERROR_FILE_CHANGED, ".pack");
}

TEST_P(Cached, OnlyAModelThatRamCannotHoldOpensIt) {
  std::filesystem::resize_file(model_->cache, 1);
  Open(/*in_ram=*/250);
  Steady();
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
  const TestModel second(std::vector(110, unit()));
  const pager::Vbar other(*pager_, second.model);
  Steady();
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("is damaged; it is ignored")));
}

TEST_P(Cached, AGraphDoesWithoutItIfRamHoldsAllThatIsPacked) {
  Open(/*in_ram=*/110);
  Steady();
  CapturedStep graph(device(), *vbar_, *model_);
  graph.Capture({stream_});
  const pager_stats before = vbar_->Stats();
  graph.Replay(stream_);
  EXPECT_GT(vbar_->Stats().decoded_bytes - before.decoded_bytes, model_->bytes / 2);
}

TEST_P(Cached, AnIdleModelsPackedCopiesGiveTheirRamToOneThatRuns) {
  Open(/*in_ram=*/64);
  EXPECT_GT(Steady().pinned_host_bytes, 16 * unit());
  const TestModel second(std::vector(72, unit() - 8));
  pager::Vbar other(*pager_, second.model);
  EXPECT_EQ(SteadyStep(other, second).disk_bytes, 0U);
}

}  // namespace
}  // namespace libpager::test
