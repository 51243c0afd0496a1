// Models that pack themselves, and pinned copies of what streams.
#include "tests/paging/keeping.h"

#include <future>
#include <thread>

#include "tests/support/captured_step.h"
#include "tests/support/page_cache.h"

namespace libpager::test {
namespace {

using ::testing::IsEmpty;

class SelfPacking : public Keeping {
  const ScopedVariable always_{"PAGER_PACKING", "always"};
};
INSTANTIATE_TEST_SUITE_P(On, SelfPacking, ::testing::ValuesIn(SettingsThatKeep()),
                         ::testing::PrintToStringParamName());

TEST_P(SelfPacking, OnlyWhatStillStreamsIsInRam) {
  const ScopedVariable unregistered("PAGER_REGISTRATION", "0");
  const PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));  // A page is at most a 64th of this.
  pager::Vbar vbar(pager, model.model);
  pager.SetBudget(30 * unit());
  const pager_stats step = SteadyStep(vbar, model);
  EXPECT_GT(step.uploaded_bytes, 0U);
  EXPECT_LT(step.uploaded_bytes, (model.bytes - step.budget_bytes) * 6 / 10);
  EXPECT_EQ(step.staged_bytes, 0U);
  EXPECT_LE(step.pinned_host_bytes, step.streamed_bytes_per_step * 12 / 10);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

TEST_P(SelfPacking, PagesThatWereResidentArePackedWhereTheyLie) {
  if (path() == MemoryPath::kPlain) GTEST_SKIP() << "a new plan takes new places there";
  const PackableModel model(page());
  pager::Pager pager(Options(90 * unit()));
  pager::Vbar vbar(pager, model.model);
  while (vbar.Stats().packed_bytes == 0) {
    for (uint32_t id = 0; id < model.size(); ++id) {
      if (id == 1) AwaitKeeper(vbar);  // So that the new plan comes at the start of a step.
      Use(vbar, model, id, stream_, kSlow / 5);  // The host runs ahead.
    }
  }
  CheckReads();
  EXPECT_LT(Step(vbar, model).uploaded_bytes, model.bytes / 10);
}

TEST_P(SelfPacking, EveryWidthPacksBesidePaddingAndBytesThatDoNot) {
  constexpr std::array kTypes{"BF16", "F32", "F8_E4M3"};
  std::vector<Bytes> sizes = PackableModel::Sizes(page());
  for (Bytes& size : sizes) size = RoundUp(size, 4);
  TestModel model(
      sizes,
      [&](uint32_t id, pager_tensor& tensor, const std::string&) {
        tensor.dtype = kTypes[id % kTypes.size()];
        tensor.tail_padding = id % 8 == 3 ? 200 : 0;
      },
      '\x83');
  pager::Pager pager(Options(100 * unit()));
  pager::Vbar vbar(pager, model.model);
  const TestModel noise({sizes[7]});
  model.contents[7] = noise.contents[0];
  Overwrite(vbar, model, 7);
  for (uint32_t id = 3; id < model.size(); id += 8) model.contents[id].append(200, '\0');
  EXPECT_GT(SteadyStep(vbar, model).decoded_bytes, model.bytes / 3);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

TEST_P(SelfPacking, ItStartsWhenTheBudgetFallsAndRecoversFromEvictionsEditsAndReverts) {
  PackableModel model(page());
  pager::Pager pager(Options(2 * model.bytes));
  pager::Vbar vbar(pager, model.model);
  EXPECT_EQ(SteadyStep(vbar, model).decoded_bytes, 0U);
  const std::vector<std::string> originals = model.contents;
  const std::vector<std::function<void()>> changes{[&] { pager.SetBudget(70 * unit()); },
                                                   [&] { vbar.Unload(); },
                                                   [&] {
                                                     for (uint32_t id = 0; id < model.size(); ++id)
                                                       Overwrite(vbar, model, id);
                                                   },
                                                   [&] {
                                                     vbar.Revert();
                                                     model.contents = originals;
                                                   }};
  for (const std::function<void()>& change : changes) {
    change();
    const pager_stats step = SteadyStep(vbar, model);
    EXPECT_LT(step.uploaded_bytes, (model.bytes - step.budget_bytes) / 2);
    EXPECT_LE(step.device_bytes, step.budget_bytes);
  }
}

// As between two images, while the decoder has the memory.
TEST_P(SelfPacking, ADipInFreeMemoryBetweenStepsCostsOnlyWhatItTook) {
  if (path() == MemoryPath::kPlain) GTEST_SKIP() << "an arena gives back whole chunks";
  const PackableModel model(page());
  pager::Pager pager(Options(90 * unit()));
  pager.SetHeadroom(unit());
  pager::Vbar vbar(pager, model.model);
  const Bytes usual = SteadyStep(vbar, model).uploaded_bytes;
  pager.SetBudget(70 * unit());
  pager.SetBudget(90 * unit());
  EXPECT_LE(Step(vbar, model).uploaded_bytes, usual + 40 * unit());
}

// As when an allocator's cache has grown.
TEST_P(SelfPacking, ASmallFallOfTheBudgetLoadsAndPinsLittleAnew) {
  if (path() == MemoryPath::kPlain) GTEST_SKIP() << "an arena gives back whole chunks";
  if (page() == unit()) GTEST_SKIP() << "this model is too small for spare buffers there";
  const ScopedVariable unregistered("PAGER_REGISTRATION", "0");
  const PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));
  pager::Vbar vbar(pager, model.model);
  pager.SetBudget(45 * unit());
  const pager_stats usual = SteadyStep(vbar, model);
  pager.SetBudget(43 * unit());
  for (int step = 0; step < 4; ++step) {
    AwaitKeeper(vbar);
    const pager_stats now = Step(vbar, model);
    EXPECT_LE(now.uploaded_bytes, usual.uploaded_bytes + 16 * unit());
    EXPECT_LE(now.pinned_host_bytes, usual.pinned_host_bytes + 6 * unit());
  }
}

TEST_P(SelfPacking, AnEditAtAnyStageWins) {
  PackableModel model(page());
  for (int steps = 2; steps <= 7; ++steps) {
    const std::vector<std::string> originals = model.contents;
    pager::Pager pager(Options(70 * unit()));
    pager::Vbar vbar(pager, model.model);
    for (int step = 0; step < steps; ++step) {
      AwaitKeeper(vbar);
      Steps(vbar, model, stream_);
    }
    for (uint32_t id = 0; id < model.size(); id += 7) Overwrite(vbar, model, id);
    for (int step = 0; step < 2; ++step) Step(vbar, model);
    model.contents = originals;
  }
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

TEST_P(SelfPacking, ThreadsThatPinWhileItPacksAndTheBudgetMovesReadRightBytes) {
  const PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));
  pager::Vbar vbar(pager, model.model);
  const std::jthread other([&, stream = NewStream()] { Steps(vbar, model, stream, 4); });
  for (const Bytes pages : {70, 70, 50, 50, 90}) {
    pager.SetBudget(pages * unit());
    Steps(vbar, model, stream_);
  }
}

TEST_P(SelfPacking, AGraphOutlastsLaterStepsAndASecondEdit) {
  PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));
  pager::Vbar vbar(pager, model.model);
  Overwrite(vbar, model, 20);
  SteadyStep(vbar, model);
  CapturedStep graph(device(), vbar, model);
  graph.Capture({stream_});
  Overwrite(vbar, model, 20);
  Steps(vbar, model, stream_, 2);
  if (path() != MemoryPath::kPlain) vbar.Unload();
  const Bytes decoded = vbar.Stats().decoded_bytes;
  graph.Replay(stream_);
  EXPECT_GT(vbar.Stats().decoded_bytes - decoded, model.bytes / 2);
}

class Unregistered : public Keeping {
  const ScopedVariable unregistered_{"PAGER_REGISTRATION", "0"};
};
INSTANTIATE_TEST_SUITE_P(On, Unregistered, ::testing::ValuesIn(SettingsThatKeep()),
                         ::testing::PrintToStringParamName());

TEST_P(Unregistered, ASteadyStepHasNoCopyByTheCpuAndOnlyWhatStreamsIsPinned) {
  TestModel model = Layers(40, 2);
  pager::Pager pager(Options(40 * page()));
  pager::Vbar vbar(pager, model.model);
  const std::vector<std::string> originals = model.contents;
  for (uint32_t id = 0; id < model.size(); id += 3) Overwrite(vbar, model, id);
  for (const Bytes pages : {40, 20, 60}) {
    pager.SetBudget(pages * page());
    const pager_stats step = SteadyStep(vbar, model);
    EXPECT_EQ(step.staged_bytes, 0U);
    EXPECT_LE(step.pinned_host_bytes, step.streamed_bytes_per_step);
    vbar.Revert();
    model.contents = originals;
  }
}

TEST_P(Unregistered, WhatThePinningBudgetCannotHoldIsStaged) {
  const TestModel model = Layers(40, 2);
  pager_options options = Options(40 * page());
  options.pinning_budget = 16 * page();
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  const pager_stats step = SteadyStep(vbar, model);
  EXPECT_EQ(step.pinned_host_bytes, 16 * page());
  EXPECT_GT(step.staged_bytes, 0U);
}

TEST_P(Unregistered, PinnedCopiesGiveWayBeforeAnyModelIsReadFromDisk) {
  const TestModel first(std::vector(40, unit()));
  const TestModel second(std::vector(36, unit()));
  pager_options options = Options(10 * unit());
  options.host_budget = 86 * unit();
  pager::Pager pager(options);
  pager::Vbar vbar(pager, first.model);
  EXPECT_EQ(SteadyStep(vbar, first).staged_bytes, 0U);
  pager::Vbar other(pager, second.model);
  Step(other, second);
  EXPECT_EQ(pager.Stats().disk_bytes, 0U);
  EXPECT_LE(pager.Stats().peak_host_bytes, options.host_budget);
}

TEST_P(Unregistered, WhereRamBarelyHoldsTheFilesCopiesTakeTheirPagesPlaces) {
  const TestModel model(std::vector(80, unit()));
  const bool sees_the_cache = MakeCold(model.path);
  pager_options options = Options(40 * unit());
  options.host_budget = 92 * unit();
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  for (const Bytes pages : {40, 20, 60}) {
    pager.SetBudget(pages * unit());
    const pager_stats step = SteadyStep(vbar, model);
    EXPECT_EQ(step.staged_bytes + step.disk_bytes, 0U) << pages;
    pager.get()->pager.host().AwaitReleases();
    EXPECT_LE((sees_the_cache ? CachedBytes(model.path) : 0) + step.pinned_host_bytes,
              options.host_budget);
    if (pages != 40) continue;
    Steps(vbar, model, stream_, 33);
    vbar.Unload();
    EXPECT_LT(Step(vbar, model).disk_bytes, 10 * unit()) << "what stays has room in RAM again";
  }
  EXPECT_FALSE(vbar.get()->vbar->bypasses_cache());
  EXPECT_LE(pager.Stats().peak_host_bytes, options.host_budget);
}

TEST_P(Unregistered, WhereRamComesFreeSlowlyNoMoreLeavesTheCacheAndCopiesFollowAtOnce) {
  if (path() == MemoryPath::kPlain) GTEST_SKIP() << "an arena's frees would be held too";
  const TestModel model(std::vector(80, unit()));
  const auto cached_when_steady = [&](bool is_slow) {
    pager_options options = Options(60 * unit());
    options.host_budget = 92 * unit();
    pager::Pager pager(options);
    pager::Vbar vbar(pager, model.model);
    const Origins& origins = vbar.get()->vbar->space().source.origins();
    if (is_slow) {
      Step(vbar, model);
      std::promise<void> release;
      pager.get()->pager.link().slow_calls().Post(
          [released = release.get_future().share()] { released.wait(); });
      while (origins.uncached().empty()) Step(vbar, model);
      for (int steps = 0; steps < 6; ++steps) Step(vbar, model);
      EXPECT_FALSE(vbar.get()->vbar->IsSettled());
      release.set_value();
    }
    EXPECT_EQ(SteadyStep(vbar, model).staged_bytes, 0U);
    return origins.claim()->ranges().bytes();
  };
  EXPECT_EQ(cached_when_steady(true), cached_when_steady(false));
}

TEST_P(Unregistered, WhereRamBarelyHoldsTheFilesAGraphStreams) {
  const TestModel model(std::vector(80, unit()));
  pager_options options = Options(50 * unit());
  options.host_budget = 92 * unit();
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  CapturedStep graph(device(), vbar, model);
  graph.Capture({stream_});
  graph.Replay(stream_);
  EXPECT_GT(vbar.Stats().pinned_host_bytes, 30 * unit());
}

TEST_P(Unregistered, AGraphStreamsAndATableIsReadInPlace) {
  const TestModel model(std::vector(40, 2 * page()),
                        [](uint32_t id, pager_tensor& tensor, const std::string&) {
                          tensor.flags = id == 0 ? PAGER_TENSOR_TABLE : 0;
                        });
  pager::Pager pager(Options(40 * page()));
  pager::Vbar vbar(pager, model.model);
  Read(stream_, vbar.Pin(0, stream_, PAGER_PIN_ROWS).Address(0), model.contents[0]);
  EXPECT_EQ(vbar.Stats().pinned_host_bytes, model.contents[0].size());
  CapturedStep graph(device(), vbar, model);
  graph.Capture({stream_});
  graph.Replay(stream_);
  const pager_stats before = vbar.Stats();
  graph.Replay(stream_);
  EXPECT_GT(vbar.Stats().uploaded_bytes - before.uploaded_bytes, 38 * page());
  EXPECT_EQ(vbar.Stats().staged_bytes, before.staged_bytes);
}

}  // namespace
}  // namespace libpager::test
