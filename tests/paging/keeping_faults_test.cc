// Packing on the device and pinned copies on the simulated GPU: their ordering, faults, and the
// choice to pack.
#include "libpager/paging/slowdown.h"
#include "tests/paging/machines.h"
#include "tests/support/packed_model.h"
#include "tests/support/settle.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Keeper : public Machines {
 protected:
  pager_options Budget() { return Options(70 * PackableModel::PageFor(page())); }

  void Step(pager::Vbar& vbar, Seconds compute = {}) {
    if (stream_ == nullptr) stream_ = NewStream();
    Steps(vbar, model_, stream_, 1, compute);
    CheckReads();
  }

  // Returns whether it then packs.
  bool SettlesPacked(pager::Vbar& vbar, Seconds compute = {}) {
    Settle(vbar, [&] { Step(vbar, compute); });
    return vbar.Stats().packed_bytes > 0;
  }

  PackableModel model_{4096};
  void* stream_ = nullptr;
};

// The judge sees any kernel or copy of the keeper's that could overtake a fill, or be overtaken.
TEST_F(Keeper, EachStageIsOrderedAmongTheFills) {
  const ScopedVariable always("PAGER_PACKING", "always");
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  pager.SetBudget(40 * PackableModel::PageFor(page()));
  EXPECT_TRUE(SettlesPacked(vbar));
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

TEST_F(Keeper, NoPinWaitsForPagesToBeCounted) {
  const ScopedVariable always("PAGER_PACKING", "always");
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  for (int step = 0; step < 2; ++step) Step(vbar);
  AwaitKeeper(vbar);
  const uint64_t waits = vbar.Stats().host_waits;
  sim::StallCopies();
  Steps(vbar, model_, stream_, 3);
  EXPECT_EQ(vbar.Stats().host_waits, waits);
  sim::ReleaseCopies();
  EXPECT_TRUE(SettlesPacked(vbar));
}

// By the simulated GPU's own clock.
TEST_F(Keeper, AModelPacksItselfOnlyOnceTheLinkLimitsItsSteps) {
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  EXPECT_FALSE(SettlesPacked(vbar, Seconds(1e-3)));
  EXPECT_EQ(vbar.Stats().decoded_bytes, 0U);
  for (int step = 0; step < 24 && vbar.Stats().packed_bytes == 0; ++step) Step(vbar);
  EXPECT_TRUE(SettlesPacked(vbar));
}

TEST_F(Keeper, AGraphThatNoTimedStepSpeaksForPacksOnlyIfItsRowsAreFew) {
  for (const uint64_t rows : {1, 4096}) {
    pager::Pager pager(Budget());
    pager::Vbar vbar(pager, model_.model);
    for (uint32_t id = 0; id < model_.size(); ++id) vbar.SetRows(id, rows);
    Step(vbar);
    const pager::Graph scope(vbar);
    EXPECT_EQ(vbar.Stats().packed_bytes > 0, rows == 1);
  }
}

TEST_F(Keeper, ABudgetThatNeverRestsGoesBackToRawPages) {
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  ASSERT_TRUE(SettlesPacked(vbar));
  for (Bytes step = 0; step < 7; ++step) {
    pager.SetBudget(Budget().budget * (10 + step % 2) / 12);
    Step(vbar);
  }
  EXPECT_EQ(vbar.Stats().packed_bytes, 0U);
}

TEST_F(Keeper, LeasesWithNoStreamAreTakenToBeLight) {
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  Settle(vbar, [&] {
    for (uint32_t id = 0; id < model_.size(); ++id) vbar.Pin(id, PAGER_NO_STREAM).Unpin();
  });
  EXPECT_GT(vbar.Stats().packed_bytes, 0U);
}

TEST_F(Keeper, APageThatDecodesToOtherBytesIsNeverUsedPacked) {
  Restart({.spoils_packing = true});
  const ScopedVariable always("PAGER_PACKING", "always");
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  EXPECT_FALSE(SettlesPacked(vbar));
  EXPECT_EQ(vbar.Stats().decoded_bytes, 0U);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("did not decode to the same")));
}

TEST_F(Keeper, APageThatIsEditedWhileItsModelIsCountedPacksLater) {
  const ScopedVariable always("PAGER_PACKING", "always");
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  for (int step = 0; step < 2; ++step) Step(vbar);
  AwaitKeeper(vbar);
  for (int twice = 0; twice < 2; ++twice) {
    Use(vbar, model_, 0, stream_);
    vbar.Pin(0, stream_, PAGER_PIN_WRITE).Unpin();
  }
  EXPECT_TRUE(SettlesPacked(vbar));
  EXPECT_THAT(Logged(PAGER_LOG_INFO), ::testing::Not(::testing::Contains(HasSubstr("miscounted"))));
}

TEST_F(Keeper, RamThatTheProgramHasTakenSinceIsNotSpare) {
  pager::Pager pager(Budget());
  const HostPool& pool = pager.get()->pager.host();
  Log log;
  Link link(device(), log, {});
  const HostPool made_with_more(link, {}, {.available = 8 * ReadHostMemory().total});
  EXPECT_GT(pool.ReadSpareRam(), 0U);
  EXPECT_EQ(made_with_more.ReadSpareRam(), 0U);
}

TEST_F(Keeper, WithNoKernelsPagingIsRawAndQuiet) {
  Restart(sim::Profile("no_kernels"));
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  EXPECT_FALSE(SettlesPacked(vbar));
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

// Each unpin meets another fault, through all the stages.
TEST_F(Keeper, AFailedCopyOrLaunchLeavesNoWrongByteAndFailsNoUnpin) {
  const ScopedVariable always("PAGER_PACKING", "always");
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  pager.SetBudget(40 * PackableModel::PageFor(page()));
  Step(vbar);
  constexpr std::array kCalls{"cuLaunchKernel", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync",
                              "cuStreamWaitEvent"};
  size_t fired = 0;
  for (uint32_t use = 0; use < 8 * model_.size(); ++use) {
    const uint32_t weight = use % model_.size();
    if (weight == 0) AwaitKeeper(vbar);
    pager::Lease lease = vbar.Pin(weight, stream_);
    Read(stream_, lease.Address(weight), model_.contents[weight]);
    if (use % 7 == 0) sim::InjectFault({.name = kCalls[use / 7 % 4], .nth = 1 + use / 28 % 2});
    lease.Unpin();
    fired += sim::FiredFault() ? 1 : 0;
    sim::ClearFault();
  }
  EXPECT_GT(fired, 8U);
  EXPECT_TRUE(SettlesPacked(vbar));
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
}

TEST_F(Keeper, WhereLittleCanBePinnedEditsComeFirstAndItTriesAgainLater) {
  const ScopedVariable off("PAGER_PACKING", "off");
  Restart(sim::Profile("wsl"));
  pager_options options = Budget();
  options.host_budget = 4 * model_.bytes;
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model_.model);
  Step(vbar);
  sim::LeavePinnable(model_.bytes / 4);
  SettlesPacked(vbar);
  EXPECT_THAT(vbar.Stats().pinned_host_bytes,
              ::testing::AllOf(::testing::Gt(0U), ::testing::Lt(model_.bytes / 4)));
  for (uint32_t id = 0; id < 6; ++id) vbar.Pin(id, stream_, PAGER_PIN_WRITE).Unpin();
  Step(vbar);
  EXPECT_GT(vbar.Stats().pinned_host_bytes, 0U);
  sim::LeavePinnable(model_.bytes);
  const TestModel small = Layers(2, 1);
  pager::Vbar other(pager, small.model);
  Steps(other, small, stream_, 130);
  SettlesPacked(vbar);
  EXPECT_GT(vbar.Stats().pinned_host_bytes, model_.bytes / 3);
  EXPECT_THAT(
      DescribeSlowdown({.uploaded_bytes = kGiB, .staged_bytes = kGiB}, pager.get()->pager.host()),
      HasSubstr("the driver pins little of RAM"));
}

TEST_F(Keeper, ReadsAreStagedEvenIfNothingCanBePinned) {
  Restart(sim::Profile("wsl"));
  pager::Pager pager(Budget());
  pager::Vbar vbar(pager, model_.model);
  sim::LeavePinnable(0);
  EXPECT_FALSE(SettlesPacked(vbar));
  EXPECT_FAILS(vbar.Pin(1, stream_, PAGER_PIN_WRITE), PAGER_ERROR_OUT_OF_MEMORY,
               "cannot write to 'w1': edits are kept in pinned RAM");
}

TEST_F(Keeper, OnlyALargeSlowdownThatNoSettingCausedIsNamed) {
  pager_options options = Budget();
  options.pinning_budget = 0;
  const auto describe = [&](Counters step) {
    return DescribeSlowdown(step, pager::Pager(options).get()->pager.host());
  };
  EXPECT_THAT(describe({.uploaded_bytes = 4 * kGiB, .staged_bytes = 2 * kGiB}),
              HasSubstr("the CPU copies 2.00 GiB"));
  EXPECT_THAT(describe({.disk_bytes = kGiB}), HasSubstr("reads 1.00 GiB from disk"));
  EXPECT_EQ(describe({.uploaded_bytes = 8 * kGiB, .staged_bytes = kGiB, .disk_bytes = kMiB}), "");
  pager::Pager pager(options);
  SlowdownWatch watch;
  for (Bytes step = 1; step <= 3; ++step) {
    watch.EndStep({.disk_bytes = step * kGiB}, step > 1, pager.get()->pager.host());
    EXPECT_EQ(Logged(PAGER_LOG_WARNING).size(), step == 2 ? 1U : 0U);
  }
  SlowdownWatch other;
  for (const Bytes uncopied : {kMiB, kGiB, 2 * kGiB})
    other.NoteUncopied(uncopied, pager.get()->pager.host());
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("1.00 GiB of packed pages cannot")));
  options.host_budget = kGiB;
  EXPECT_EQ(describe({.uploaded_bytes = kGiB, .staged_bytes = kGiB, .disk_bytes = kGiB}), "");
}

}  // namespace
}  // namespace libpager::test
