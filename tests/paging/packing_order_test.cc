// Packed pages on the simulated GPU: their ordering, the driver's faults, and the choice to go raw.
#include <future>

#include "tests/sim/sim.h"
#include "tests/support/captured_step.h"
#include "tests/support/packed_model.h"
#include "tests/support/settle.h"

namespace libpager::test {
namespace {

constexpr Bytes kPage = 64 * kKiB;

class PackedOrder : public Rig {
 protected:
  void SetUp() override {
    Start({.device = "cuda"});
    stream_ = NewStream();
  }

  void Pack(pager::Vbar& vbar) {
    Settle(vbar, [&] {
      Steps(vbar, model_, stream_);
      CheckReads();
    });
  }

  pager_options Budget() { return Options(70 * kPage); }

  const ScopedVariable always_{"PAGER_PACKING", "always"};
  const PackableModel model_{4096};
  void* stream_ = nullptr;
};

// The judge sees any decode that could overtake a reader or its own input, and any copy that could
// overtake a decode.
TEST_F(PackedOrder, NothingIsOverwrittenOrReleasedUnderAConsumerThatIsHeldBack) {
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  pager.SetBudget(35 * kPage);
  Pack(vbar);
  const uint64_t waits = vbar.Stats().host_waits;
  {
    const auto held = Hold(stream_);
    Steps(vbar, model_, stream_);
    EXPECT_EQ(vbar.Stats().host_waits, waits);
  }
  pager.SetBudget(20 * kPage);
  Steps(vbar, model_, stream_);
}

// The graph uses few of the ring's frames, so nothing else orders it after those decodes.
TEST_F(PackedOrder, ALaunchWaitsForDecodesFromTheSlotsThatItOverwrites) {
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  pager.SetBudget(30 * kPage);
  CapturedStep graph(device(), vbar, model_, 1);
  graph.Capture({stream_});
  void* other = NewStream();
  graph.Replay(stream_);
  for (uint32_t id = 1; id < model_.size(); ++id) {
    const Bytes decoded = vbar.Stats().decoded_bytes;
    sim::StallCopies();
    vbar.PinRanges(std::array{pager_range{id, 0, 1}}, other).Unpin();
    graph.Launch(stream_);
    sim::ReleaseCopies();
    graph.Check();
    EXPECT_GT(vbar.Stats().decoded_bytes - decoded, 2 * kPage);
  }
}

// The pinned copies' tables come off the budget, so the arena frees a chunk. That waits for every
// stream, and until then the packed plan has no place.
TEST_F(PackedOrder, WhileAnArenaFreesAChunkStepsAreNotSteadyAndACaptureWaits) {
  const ScopedVariable plain("PAGER_MEMORY_PATH", "plain");
  pager::Pager pager(Budget());
  pager::Vbar handle(pager, model_.model);
  Vbar& vbar = *handle.get()->vbar;
  PagerLock& lock = vbar.pager().lock();
  Steps(handle, model_, stream_);
  std::promise<void> release;
  sim::BeforeEach("cuMemFree", [released = release.get_future().share()] { released.wait(); });
  const auto is_freeing = [&] {
    const Lock held(lock);
    return vbar.pager().table().store().is_releasing();
  };
  while (!is_freeing()) Steps(handle, model_, stream_);
  for (int steps = 0; steps < 8; ++steps) Steps(handle, model_, stream_);
  EXPECT_FALSE(vbar.IsSettled());

  std::vector<PageId> wanted;
  bool awaits_the_free = false;
  lock.Overcome([&] {
    Obstacle obstacle = vbar.keeper().PrepareGraph(/*may_pack_more=*/true, wanted);
    awaits_the_free = obstacle.awaits_idle;
    if (obstacle && !awaits_the_free) return obstacle;
    vbar.keeper().EndPreparing();
    return Obstacle{};
  });
  EXPECT_TRUE(awaits_the_free);
  release.set_value();
  Pack(handle);
  sim::BeforeEach("cuMemFree", {});
  const Bytes before = handle.Stats().uploaded_bytes;
  Steps(handle, model_, stream_);
  EXPECT_LT(handle.Stats().uploaded_bytes - before, (model_.bytes - 70 * kPage) / 2);
}

TEST_F(PackedOrder, NoKernelRunsIfKernelsOrPackingAreTurnedOff) {
  const uint64_t loads = sim::Calls("cuModuleLoadData");
  for (const auto& [name, value] : {std::pair("PAGER_KERNELS", "0"), {"PAGER_PACKING", "off"}}) {
    const ScopedVariable off(name, value);
    pager::Pager pager(Budget());
    pager::Vbar vbar(pager, model_.model);
    Pack(vbar);
    EXPECT_EQ(vbar.Stats().packed_bytes, 0U);
  }
  EXPECT_EQ(sim::Calls("cuModuleLoadData"), loads);
  const ScopedVariable bad("PAGER_PACKING", "yes");
  EXPECT_FAILS(pager::Pager(Budget()), PAGER_ERROR_INVALID_ARGUMENT, "PAGER_PACKING: 'yes' is not");
}

TEST_F(PackedOrder, AFailedCopyOrLaunchLeavesNoWrongByte) {
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  pager.SetBudget(35 * kPage);
  Pack(vbar);
  uint32_t use = 0;
  for (const char* name :
       {"cuLaunchKernel", "cuMemcpyHtoDAsync", "cuStreamWaitEvent", "cuEventRecord"}) {
    for (uint64_t nth = 1; nth <= 2; ++nth) {
      for (bool fired = false; !fired; ++use) {
        ASSERT_LT(use, 20 * model_.size()) << name;
        const uint32_t weight = use % model_.size();
        sim::InjectFault({.name = name, .nth = nth});
        pager::Lease lease;
        const pager_status status = Outcome([&] { lease = vbar.Pin(weight, stream_); }).first;
        fired = sim::FiredFault().has_value();
        sim::ClearFault();
        if (status == PAGER_OK) Read(stream_, lease.Address(weight), model_.contents[weight]);
      }
    }
  }
  Steps(vbar, model_, stream_, 2);
}

TEST_F(PackedOrder, AFaultWhileACacheIsCheckedLeavesNoWrongByte) {
  const CachedModel model(page());
  pager_options options = Budget();
  options.host_budget = 16 * kPage;
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  pager.SetBudget(20 * kPage);
  const auto checked = [&] {
    const Lock lock(pager.get()->pager.lock());
    const CachedPages* caches = vbar.get()->vbar->space().source.packed().caches();
    return caches != nullptr ? caches->checked_count() : 0;
  };
  constexpr std::array kCalls{"cuLaunchKernel", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"};
  size_t fired = 0;
  for (uint32_t use = 0, checking = 0; checking < model.size(); ++use) {
    ASSERT_LT(use, 20 * model.size());
    const uint32_t weight = use % model.size();
    if (weight == 0) AwaitKeeper(vbar);
    if (checked() > 0 && ++checking % 4 == 0)
      sim::InjectFault({.name = kCalls[use / 4 % 3], .nth = 1});
    pager::Lease lease;
    const pager_status status = Outcome([&] { lease = vbar.Pin(weight, stream_); }).first;
    AwaitKeeper(vbar);
    fired += sim::FiredFault() ? 1 : 0;
    sim::ClearFault();
    if (status == PAGER_OK) Read(stream_, lease.Address(weight), model.contents[weight]);
  }
  EXPECT_GT(fired, 3U);
  Steps(vbar, model, stream_, 2);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING),
              ::testing::Not(::testing::Contains(::testing::HasSubstr("stale"))));
}

// By the simulated GPU's own clock.
TEST_F(PackedOrder, AStepThatComputeLimitsGoesRaw) {
  const ScopedVariable automatic("PAGER_PACKING", "auto");
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  // Raw steps must all take the same time, since packing costs this one very little.
  pager.get()->pager.host().AwaitReleases();
  Pack(vbar);
  EXPECT_GT(vbar.Stats().packed_bytes, 0U);
  for (int step = 0; step < 24 && vbar.Stats().packed_bytes > 0; ++step) {
    Steps(vbar, model_, stream_, 1, Seconds(1e-3));
    CheckReads();
  }
  EXPECT_EQ(vbar.Stats().packed_bytes, 0U);
}

}  // namespace
}  // namespace libpager::test
