// A budget that follows the device's free memory.
#include <future>
#include <thread>

#include "libpager/device/hip_abi.h"
#include "libpager/os/drivers.h"
#include "tests/paging/machines.h"
#include "tests/support/captured_step.h"
#include "tests/support/engine_graph.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

class Headroom : public Simulated {
 protected:
  // Others hold all of the device but this many pages.
  void LeaveToThePager(Bytes pages) {
    ASSERT_TRUE(sim::SetForeignBytes(device().ReadMemory().total - pages * page()));
  }
  Bytes FreePages() { return device().ReadMemory().free / page(); }
};

class WithNoSetting : public Machines, public ::testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(On, WithNoSetting,
                         ::testing::Values("geforce", "wsl", "wddm", "rocm", "strix_halo",
                                           "strix_halo_wddm"),
                         [](const auto& info) { return info.param; });

TEST_P(WithNoSetting, EveryFeatureRunsOnAModelThatDoesNotFit) {
  sim::Config config = sim::Profile(GetParam());
  if (config.integrated && !config.wddm && !DisplayLibrary().names.empty())
    GTEST_SKIP() << "this system has no sysfs";
  const Bytes ours = Bytes{560} * 4096;  // What WDDM leaves of it holds a chunk of 2 MiB.
  config.memory = 2 * ours;
  Restart(config, config.version >= hip::Version(5, 0) ? "hip" : "cuda");
  ASSERT_TRUE(sim::SetForeignBytes(config.memory - ours));
  EXPECT_FALSE(device().info().is_unified);
  TestModel model = Layers(200, 3);
  pager::Pager pager({.struct_size = sizeof(pager_options),
                      .device = device().info().name.c_str(),
                      .budget = PAGER_BUDGET_AUTO});
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 4);
  EXPECT_THAT(vbar.Stats().resident_bytes,
              ::testing::AllOf(::testing::Gt(ours / 5), ::testing::Lt(ours)));

  std::ranges::reverse(model.contents[7]);
  {
    const pager::Lease lease = vbar.Pin(7, stream, PAGER_PIN_WRITE);
    Write(stream, lease.Address<char>(7), model.contents[7]);
  }
  void* allocation = pager.Allocate(ours / 8, stream);
  {
    const TestModel second = Layers(40, 2);
    pager::Vbar other(pager, second.model);
    const std::jthread thread([&, its_stream = NewStream()] { Steps(other, second, its_stream); });
    Steps(vbar, model, stream);
  }
  pager.Free(allocation, stream);
  Steps(vbar, model, stream, 2);
  CapturedStep graph(device(), vbar, model);
  graph.Capture({stream});
  graph.Replay(stream);
  EXPECT_LE(pager.Stats().peak_device_bytes, ours);
}

// Only the refusal tells the pager that the card is full.
TEST_F(WithNoSetting, ACardThatIsNotReadyIsFull) {
  sim::Config config = sim::Profile("wsl");
  config.display_part = 0;
  Restart(config);
  const TestModel model = Layers(4, 8);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  ASSERT_TRUE(sim::SetForeignBytes(config.memory - 20 * page()));
  Steps(vbar, model, NewStream(), 2);
  EXPECT_LE(pager.Stats().budget_bytes, 20 * page());
}

class HeadroomOnEachPath : public Headroom, public ::testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, HeadroomOnEachPath, ::testing::Values("aliased", "unaliased", "plain"));

TEST_P(HeadroomOnEachPath, TheBudgetGivesWayToOthersAndGrowsBack) {
  const ScopedVariable path("PAGER_MEMORY_PATH", GetParam());
  const TestModel model = Layers(96, 1);
  LeaveToThePager(160);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  EXPECT_EQ(pager.Stats().headroom_bytes, 40 * page());
  Steps(vbar, model, stream);
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);

  for (const Bytes pages : {120, 90, 60}) {
    LeaveToThePager(pages);
    for (uint32_t weight = 0; weight < 8; ++weight) Use(vbar, model, weight, stream);
    EXPECT_GE(FreePages(), 40U);
    Steps(vbar, model, stream, 2);
    EXPECT_THAT(FreePages(), ::testing::AllOf(::testing::Ge(40U), ::testing::Le(50U)));
  }
  LeaveToThePager(160);
  Steps(vbar, model, stream, 3);
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ::testing::IsEmpty());
}

TEST_P(HeadroomOnEachPath, APinSucceedsThoughOthersTookTheHeadroomSinceTheLastLook) {
  const ScopedVariable path("PAGER_MEMORY_PATH", GetParam());
  const TestModel model = Layers(24, 4);
  LeaveToThePager(160);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  LeaveToThePager(12);
  Steps(vbar, model, stream);
  EXPECT_LE(pager.Stats().budget_bytes, 12 * page());
}

TEST_F(Headroom, APinIsTriedAgainThoughAnotherThreadLoweredTheBudgetFirst) {
  const TestModel model = Layers(24, 4);
  LeaveToThePager(160);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  std::future<void> looking;
  sim::BeforeEach("cuMemCreate", [&] {
    if (looking.valid()) return;
    LeaveToThePager(0);
    looking = std::async(std::launch::async, [&] { pager.SetHeadroom(40 * page()); });
    while (pager.Stats().budget_bytes > 40 * page()) std::this_thread::yield();
  });
  sim::AfterEach("cuMemCreate", [&] { LeaveToThePager(12); });
  EXPECT_NO_THROW(Steps(vbar, model, stream));
  looking.get();
}

TEST_P(HeadroomOnEachPath, MemoryThatIsBeingTakenOrGivenBackCountsOnce) {
  const ScopedVariable path("PAGER_MEMORY_PATH", GetParam());
  const TestModel model = Layers(24, 4);
  LeaveToThePager(160);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const auto load_and_unload = [&] {
    Steps(vbar, model, stream);
    CheckReads();
    vbar.Unload();
  };
  const auto look = [&] { pager.SetHeadroom(40 * page()); };
  load_and_unload();
  look();
  const Bytes budget = pager.Stats().budget_bytes;

  const bool is_plain = GetParam() == std::string_view("plain");
  for (const char* call :
       {is_plain ? "cuMemAlloc" : "cuMemCreate", is_plain ? "cuMemFree" : "cuMemRelease"}) {
    for (const auto hook : {sim::BeforeEach, sim::AfterEach}) {
      std::future<void> looking;
      hook(call, [&] {
        if (looking.valid()) return;
        const uint64_t readings = sim::Calls("cuMemGetInfo");
        looking = std::async(std::launch::async, look);  // It ends only after this call.
        while (sim::Calls("cuMemGetInfo") == readings) std::this_thread::yield();
        EXPECT_EQ(pager.Stats().budget_bytes, budget) << call;
      });
      load_and_unload();
      hook(call, {});
      looking.get();
    }
  }
}

TEST_P(HeadroomOnEachPath, RoomIsMadeBeforeAnAllocation) {
  const ScopedVariable path("PAGER_MEMORY_PATH", GetParam());
  const TestModel model = Layers(24, 4);
  LeaveToThePager(160);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream);
  pager.MakeRoom(~Bytes{0});
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);

  pager.MakeRoom(80 * page());
  EXPECT_GE(FreePages(), 80U + 40U);
  LeaveToThePager(80);
  Steps(vbar, model, stream);
  pager.MakeRoom(79 * page());  // Even the largest weight is in the way.
  EXPECT_EQ(FreePages(), 80U);

  LeaveToThePager(160);
  Steps(vbar, model, stream, 3);
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);
}

TEST_F(Headroom, NeitherALeaseNorAFixedBudgetMakesRoom) {
  const TestModel model = Layers(24, 4);
  LeaveToThePager(160);
  pager::Pager pager(Options(100 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream);
  pager.MakeRoom(159 * page());
  EXPECT_EQ(vbar.Stats().loaded_bytes, model.bytes);

  pager.SetHeadroom(10 * page());
  const pager::Lease lease = vbar.Pin(3, stream);
  pager.MakeRoom(159 * page());
  EXPECT_EQ(vbar.Stats().device_bytes, 4 * page());
  Use(vbar, model, 3, stream);
}

TEST_F(Headroom, SmallChangesInFreeMemoryMakeNoNewPlan) {
  const TestModel model = Layers(96, 1);
  LeaveToThePager(100);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager.SetHeadroom(32 * page());
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const uint64_t calls = pager.Stats().mapping_calls;
  for (const Bytes pages : {97, 103, 100}) {
    LeaveToThePager(pages);
    Steps(vbar, model, stream);
  }
  EXPECT_EQ(pager.Stats().mapping_calls, calls);
}

TEST_F(Headroom, TheBudgetStaysBetweenTheLargestWeightAndWhatWasSet) {
  const TestModel model = Layers(16, 4);
  LeaveToThePager(100);
  pager::Pager pager(Options(20 * page()));
  pager::Vbar vbar(pager, model.model);
  pager.SetHeadroom(10 * page());
  EXPECT_EQ(pager.Stats().budget_bytes, 20 * page());
  pager.SetHeadroom(1000 * page());
  EXPECT_EQ(pager.Stats().budget_bytes, 4 * page());
  Steps(vbar, model, NewStream());
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ::testing::ElementsAre(::testing::ContainsRegex(
                                             "only 384 KiB of the headroom.*largest weight")));
  pager.SetHeadroom(0);
  EXPECT_EQ(pager.Stats().budget_bytes, 20 * page());
}

TEST_F(Headroom, AGraphKeepsWhatItNeeds) {
  const TestModel model = Layers(96, 1);
  LeaveToThePager(100);
  pager::Pager pager(Options(PAGER_BUDGET_AUTO));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  {
    pager::Graph scope(vbar);
    const EngineGraph graph(stream, [&] {
      for (uint32_t id = 0; id < model.size(); ++id) vbar.Pin(id, stream).Unpin();
    });
    scope.EndCapture();
    LeaveToThePager(80);
    const pager::Lease lease = scope.Pin(stream);
    graph.Launch(stream);
  }
  Steps(vbar, model, stream);
  EXPECT_GE(FreePages(), 25U);
}

}  // namespace
}  // namespace libpager::test
