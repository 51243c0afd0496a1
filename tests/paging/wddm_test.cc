// Windows' driver model. The simulated GPU reports each spill, and each wait for unflushed work.
#include "libpager/device/wddm.h"

#include <future>
#include <thread>

#include "libpager/api/machine.h"
#include "libpager/os/drivers.h"
#include "libpager/os/process.h"
#include "libpager/paging/slowdown.h"
#include "libpager/plan/forecast.h"
#include "tests/paging/machines.h"
#include "tests/support/settle.h"
#include "tools/pagerctl/report.h"

namespace libpager::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::Ge;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Le;

class UnderWddm : public Machines {
 protected:
  static constexpr Bytes kPage = 16 * kKiB;
  static constexpr Bytes kCardPages = 256;
  static constexpr Bytes kMarginPages = 16;

  // A small card, whose display keeps still.
  static sim::Config Card(const char* profile = "wddm") {
    sim::Config config = sim::Profile(profile);
    config.memory = kCardPages * kPage;
    config.display_part = 0;
    return config;
  }

  void Restart(const sim::Config& config, const char* device = "cuda", Bytes page = kPage) {
    Machines::Restart(config, device, page);
  }

  void SetUp() override {
    Machines::SetUp();
    Restart(Card());
  }

  void Grant(Bytes pages) const { sim::LimitVideoBudget(pages * page()); }
  Bytes UsedPages() const { return sim::DeviceBytes() / page(); }

  const ScopedVariable raw_{"PAGER_PACKING", "off"};
};

struct WddmPath {
  const char* profile;
  const char* device;
  const char* path;
};
void PrintTo(const WddmPath& setting, std::ostream* out) {
  *out << setting.device << "_" << setting.path;
}

class UnderWddmOnEachPath : public UnderWddm, public ::testing::WithParamInterface<WddmPath> {
 protected:
  void SetUp() override {
    UnderWddm::SetUp();
    Restart(Card(GetParam().profile), GetParam().device);
  }

  const ScopedVariable path_{"PAGER_MEMORY_PATH", GetParam().path};
};
INSTANTIATE_TEST_SUITE_P(, UnderWddmOnEachPath,
                         ::testing::Values(WddmPath{"wddm", "cuda", "aliased"},
                                           WddmPath{"wddm", "cuda", "unaliased"},
                                           WddmPath{"rocm_wddm", "hip", "plain"}),
                         ::testing::PrintToStringParamName());

TEST_P(UnderWddmOnEachPath, ABudgetThatWasSetGivesWayWithAMarginAndGrowsBack) {
  const TestModel model = Layers(96, 1);
  pager::Pager pager(Options(100 * page()));
  pager.SetHeadroom(0);
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream);
  EXPECT_EQ(pager.Stats().budget_bytes, 100 * page());
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());

  for (const Bytes pages : {80, 50}) {
    Grant(pages);
    for (uint32_t weight = 0; weight < 8; ++weight) Use(vbar, model, weight, stream);
    EXPECT_LE(UsedPages(), pages - kMarginPages);
    Steps(vbar, model, stream, 2);
    EXPECT_THAT(pages - UsedPages(), AllOf(Ge(kMarginPages), Le(2 * kMarginPages)));
  }
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("gives way")));
  Grant(kCardPages);
  Steps(vbar, model, stream, 3);
  EXPECT_EQ(pager.Stats().budget_bytes, 100 * page());
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);
}

TEST_P(UnderWddmOnEachPath, AnIdlePagerGivesWayToo) {
  const TestModel model = Layers(96, 1);
  pager::Pager pager(Options(100 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream);
  CheckReads();
  Grant(50);
  for (const auto deadline = Clock::now() + Seconds(30); UsedPages() > 50 - kMarginPages;) {
    ASSERT_LT(Clock::now(), deadline) << "it still holds " << UsedPages() << " pages";
    std::this_thread::yield();
  }
  Steps(vbar, model, stream);
}

TEST_P(UnderWddmOnEachPath, APinSucceedsThoughTheBudgetFellSinceTheLastLook) {
  const TestModel model = Layers(24, 4);
  pager::Pager pager(Options(100 * page()));
  pager::Vbar vbar(pager, model.model);
  Grant(26);
  sim::ResetPeakDeviceBytes();
  Steps(vbar, model, NewStream(), 2);
  EXPECT_LE(sim::PeakDeviceBytes(), 26 * page());
}

TEST_P(UnderWddmOnEachPath, WhatCannotFitIsRefusedAndNotSpilled) {
  const TestModel model = Layers(2, 8);
  pager::Pager pager(Options(200 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Grant(4);
  EXPECT_FAILS(vbar.Pin(0, stream), PAGER_ERROR_OUT_OF_MEMORY, "Windows leaves this process");
  Grant(60);
  EXPECT_FAILS(pager.Allocate(61 * page(), stream), PAGER_ERROR_OUT_OF_MEMORY, "Windows leaves");
  Steps(vbar, model, stream);
}

TEST_P(UnderWddmOnEachPath, RoomIsMadeWithinTheBudgetThoughTheDriverSeesPlenty) {
  const TestModel model = Layers(64, 1);
  Grant(100);
  pager::Pager pager(Options(64 * page()));
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, NewStream());
  pager.MakeRoom(60 * page());
  EXPECT_LE(UsedPages(), 40 - kMarginPages);
}

TEST_F(UnderWddm, AnAutomaticBudgetIsAPartOfWindowsBudget) {
  Grant(120);
  EXPECT_THAT(pager::Pager(Options(PAGER_BUDGET_AUTO)).Stats().budget_bytes / page(),
              AllOf(Gt(60U), Le(120 - kMarginPages)));
}

TEST_F(UnderWddm, TheSelfTestTakesNothingAboveTheBudget) {
  sim::LimitVideoBudget(1);
  EXPECT_FAILS(pager::Pager(Options(page())), PAGER_ERROR_OUT_OF_MEMORY, "Windows leaves");
}

TEST_F(UnderWddm, TheRoomThatOneThreadWasGivenIsNotGivenToAnother) {
  Grant(1);
  bool was_open = true;
  sim::BeforeEach("cuMemAlloc", [&] {
    was_open = std::async(std::launch::async, [] {
                 return std::unique_lock(Wddm::TurnToTake(wddm::Segment::kLocal), std::try_to_lock)
                     .owns_lock();
               }).get();
  });
  device().Free(device().Allocate(page()), page());
  EXPECT_FALSE(was_open);
}

TEST_F(UnderWddm, WithNoAdapterTheDriversCountIsFollowed) {
  sim::Config config = Card();
  config.has_adapter = false;
  Restart(config);
  EXPECT_THAT(device().info().wddm->why_no_budget, HasSubstr("no adapter has the LUID"));
  EXPECT_EQ(device().info().pinning_cap, WddmPinningCap(ReadHostMemory().total));
  const TestModel model = Layers(24, 4);
  pager::Pager pager(Options(100 * page()));
  pager::Vbar vbar(pager, model.model);
  ASSERT_TRUE(sim::SetForeignBytes((kCardPages - 40) * page()));
  Steps(vbar, model, NewStream(), 2);
  EXPECT_LE(UsedPages(), 40 - kMarginPages);
}

TEST_F(UnderWddm, AnApuSharesRamUnlessMostOfItsMemoryIsSetAside) {
  sim::Config config = Card("strix_halo_wddm");
  Restart(config, "hip");
  EXPECT_FALSE(device().info().is_unified);
  config.percent_from_ram = 95;
  Restart(config, "hip");
  EXPECT_TRUE(device().info().is_unified);
}

TEST_F(UnderWddm, EachCardHasTheBudgetOfItsOwnAdapter) {
  sim::Config config = Card();
  config.devices = 2;
  config.cards = {1, 0};
  Restart(config, "cuda:1");
  sim::LimitVideoBudget(10 * page(), 0);
  sim::LimitVideoBudget(20 * page(), 1);
  EXPECT_EQ(device().ReadMemory().free, 20 * page());
}

// Where there is a display kernel this asks the system's own, which knows no such adapter.
TEST_F(UnderWddm, ADriverThatIsNotSimulatedLeavesItsAdaptersToTheSystem) {
  if (DisplayLibrary().names.empty()) GTEST_SKIP() << "this system has no display kernel";
  const Wddm unknown(Library("kernel32.dll"), {0xdead, 0x7fff}, {});
  EXPECT_EQ(unknown.ReadMemory(), std::nullopt);
  EXPECT_THAT(unknown.findings().why_no_budget, HasSubstr("adapter"));
}

TEST_F(UnderWddm, FilesAreRegisteredOnlyOnRequest) {
  sim::Config config = Card();
  config.read_only_registration = true;
  Restart(config);
  const TestModel model = Layers(24, 4);
  const auto registered = [&] {
    pager::Pager pager(Options(32 * page()));
    pager::Vbar vbar(pager, model.model);
    Settle(vbar, [&] { Steps(vbar, model, NewStream()); });
    const Bytes staged = vbar.Stats().staged_bytes;
    Steps(vbar, model, NewStream());
    EXPECT_EQ(vbar.Stats().staged_bytes, staged);
    return RegisteredBytes(pager.get()->pager.scheduler().spaces());
  };
  EXPECT_EQ(registered(), 0U);
  const ScopedVariable on("PAGER_REGISTRATION", "1");
  EXPECT_GE(registered(), model.bytes);
}

TEST_F(UnderWddm, PinnedCopiesStopAtTheCapAsForecast) {
  sim::Config config = Card();
  config.pinnable_bytes = 20 * kMiB;
  config.memory = kGiB;
  Restart(config, "cuda", 256 * kKiB);
  const TestModel model = Layers(24, 4);
  pager_options options = Options(16 * page());
  options.host_budget = 64 * kMiB;
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Settle(vbar, [&] { Steps(vbar, model, stream); });
  EXPECT_EQ(vbar.Stats().pinned_host_bytes, 16 * kMiB);
  EXPECT_THAT(
      DescribeSlowdown({.uploaded_bytes = kGiB, .staged_bytes = kGiB}, pager.get()->pager.host()),
      HasSubstr("Windows lets only 16"));

  const Machine machine =
      CompleteMachine({.memory = {16 * page()}, .host_budget = 64 * kMiB}, "auto", std::nullopt);
  const ModelView view{.manifest = &*model.model.get()->manifest};
  EXPECT_EQ(MakeForecast({.models = {view}}, machine).pinned_copy_bytes, 16 * kMiB);
}

TEST_F(UnderWddm, NothingIsPinnedAboveTheSystemsBudget) {
  sim::LeavePinnable(page());
  EXPECT_FAILS(device().AllocatePinned(2 * page()), PAGER_ERROR_OUT_OF_MEMORY, "pinned memory");
  device().FreePinned(device().AllocatePinned(page()));
}

TEST_F(UnderWddm, AForecastOfAWholeCardKeepsTheMargin) {
  Grant(100);
  const Machine machine = CompleteMachine({.headroom = 1}, "cuda", 10 * kGiB);
  EXPECT_THAT(machine.memory, ElementsAre(100 * page()));
  EXPECT_EQ(machine.headroom, kMarginPages * page());
  EXPECT_EQ(machine.pinning_cap, 4 * kGiB);
}

TEST_F(UnderWddm, ARunSaysThatItsBudgetFell) {
  RunResult result;
  result.stats.budget_bytes = 8 * kMiB;
  result.stats.peak_device_bytes = 20 * kMiB;
  ::testing::internal::CaptureStdout();
  Report(result, /*as_json=*/false);
  EXPECT_THAT(::testing::internal::GetCapturedStdout(),
              HasSubstr("8.00 MiB, after it fell from at least 20.0 MiB: "));
}

TEST_F(UnderWddm, PrefetchesStartWithNoFurtherCall) {
  const TestModel model = Layers(24, 4);
  pager::Pager pager(Options(32 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Settle(vbar, [&] { Steps(vbar, model, stream); });
  const Bytes before = vbar.Stats().uploaded_bytes;
  for (uint32_t weight = 0; weight < model.size(); ++weight) {
    const pager::Lease lease = vbar.Pin(weight, stream);
    EXPECT_FALSE(sim::HasUnflushedWork()) << weight;
  }
  EXPECT_GT(vbar.Stats().uploaded_bytes, before);
}

TEST_F(UnderWddm, NoOtherDriverModelPaysForIt) {
  Restart(sim::Profile("geforce"));
  RunAModel(Options(6 * page()));
  EXPECT_EQ(sim::Calls("cuStreamQuery"), 0U);
  EXPECT_EQ(sim::Calls("cuMemGetInfo"), 0U);
  EXPECT_EQ(stats_.headroom_bytes, 0U);
}

TEST_F(UnderWddm, TheSelfTestTimesMappingAndLeavesAPathThatIsTooSlow) {
  EXPECT_EQ(path(), MemoryPath::kAliased);
  EXPECT_TRUE(device().info().wddm->times->alias.has_value());
  const auto open_with = [&](const char* call, Seconds time) {
    sim::BeforeEach(call, [time] { SleepFor(time); });
    Log log;
    const DeviceInfo info = OpenDevice({.device = "cuda"}, log)->info();
    sim::BeforeEach(call, {});
    return info;
  };
  const DeviceInfo slow = open_with("cuMemSetAccess", Seconds(6e-3));
  EXPECT_EQ(slow.path, MemoryPath::kPlain);
  EXPECT_THAT(slow.path_reason, HasSubstr("the aliased path pays only below"));
  EXPECT_GT(slow.wddm->times->map, Seconds(5e-3));

  sim::Config config = Card();
  config.bugs.incoherent_aliases = true;
  Restart(config);
  EXPECT_THAT(open_with("cuMemUnmap", Seconds(2e-3)).path_reason,
              HasSubstr("the unaliased path pays only below"));
}

// Without these, the tests above would pass whatever the library did.
TEST_F(UnderWddm, TheSimulatorReportsASpillOverPinningAndAWaitForABatch) {
  const auto only = [](sim::Offence offence) {
    return ElementsAre(Field(&sim::Violation::offence, offence));
  };
  std::jthread([&] {
    device().AdoptThread();
    Grant(1);
    cuda::Pointer spilled = 0;
    EXPECT_EQ(sim::cuMemAlloc(&spilled, 2 * kCardPages * page()), cuda::kSuccess);
    EXPECT_THAT(sim::TakeViolations(), only(sim::Offence::kSpill));
    sim::cuMemFree(spilled);

    sim::LeavePinnable(0);
    void* pinned = nullptr;
    EXPECT_EQ(sim::cuMemHostAlloc(&pinned, page(), 0), cuda::kOutOfMemory);
    EXPECT_THAT(sim::TakeViolations(), only(sim::Offence::kOverPinned));

    const Event event = device().CreateEvent();
    sim::cuEventRecord(reinterpret_cast<void*>(event), NewStream());
    EXPECT_TRUE(sim::HasUnflushedWork());
    device().Query(event);
    EXPECT_THAT(sim::TakeViolations(), only(sim::Offence::kUnflushedWait));
    device().DestroyEvent(event);
  }).join();
}

}  // namespace
}  // namespace libpager::test
