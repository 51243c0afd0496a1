// A short host budget with a disk or a driver that refuses, and with work that holds on to RAM.
#include <fcntl.h>

#include <future>

#include "libpager/api/boundary.h"
#include "libpager/host/host_ledger.h"
#include "libpager/os/clock.h"
#include "libpager/os/page_cache.h"
#include "tests/paging/linux/file_reads.h"
#include "tests/sim/sim.h"
#include "tests/support/captured_step.h"
#include "tests/support/short_of_ram.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class HostFaults : public ShortOfRamRig {
 protected:
  void SetUp() override { Start({.device = "cuda"}); }
  void TearDown() override {
    file_reads.refuses_direct_opens = file_reads.refuses_direct_reads = false;
    file_reads.failing_call = 0;
    Rig::TearDown();
  }

  static void AwaitNothingRegistered() {
    while (sim::Live().registered_bytes > 0) std::this_thread::yield();
  }
};

TEST_F(HostFaults, WithoutDirectIoItReadsThroughTheCacheAndSaysSoOnce) {
  for (std::atomic<bool>* refusal :
       {&file_reads.refuses_direct_opens, &file_reads.refuses_direct_reads}) {
    const std::array models{&ModelOf(48), &ModelOf(8)};
    file_reads.refuses_direct_opens = refusal == &file_reads.refuses_direct_opens;
    {
      pager::Pager pager(Budgets(8, 24));
      pager::Vbar first(pager, models[0]->model);
      pager::Vbar second(pager, models[1]->model);
      void* stream = NewStream();
      Steps(first, *models[0], stream);
      *refusal = true;
      Steps(first, *models[0], stream);
      Steps(second, *models[1], stream);
    }
    *refusal = false;
    EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("takes no direct I/O")));
    EXPECT_LE(CachedBytesOfAll(), 4 * layer());
  }
}

TEST_F(HostFaults, WhatTheKernelIsStillReadingLeavesTheCacheToo) {
  const TestModel& model = ModelOf(128);
  const File file(model.path);
  if (!sees_the_cache() || !CachedOrArriving(file, 0, file.size())) {
    GTEST_SKIP() << "the kernel does not say what is on its way into the page cache";
  }
  const FileRanges ranges(*model.model.get()->manifest);
  const auto ledger = std::make_shared<HostLedger>(2 * file.size());
  std::shared_ptr<CacheClaim> claim = ledger->Claim(ranges);
  claim->Forfeit();
  // This queues the reads, and waits for none.
  for (Bytes offset = 0; offset < file.size(); offset += layer()) {
    posix_fadvise(file.descriptor().get(), static_cast<off_t>(offset), static_cast<off_t>(layer()),
                  POSIX_FADV_WILLNEED);
  }
  ASSERT_GT(CachedOrArriving(file, 0, file.size()), 0U);
  const auto give_up = Clock::now() + kLongestWaitForReadAhead;
  claim.reset();
  if (Clock::now() >= give_up) GTEST_SKIP() << "the disk took longer than the pager waits";
  EXPECT_EQ(CachedOrArriving(file, 0, file.size()), 0U);
}

TEST_F(HostFaults, APageThatCannotBeKeptIsStillRead) {
  const TestModel& model = ModelOf(48);
  pager::Pager pager(Budgets(8, 24));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Use(vbar, model, 0, stream);
  file_reads.failing_call = file_reads.calls + 1;
  sim::InjectFault({.name = "cuMemHostAlloc"});
  for (uint32_t use = 1; use < 2 * model.size(); ++use) {
    // A pin that meets the fault itself fails, and the next one works.
    for (int tries = 0; Outcome([&] { Use(vbar, model, use % 48, stream); }).first != PAGER_OK;) {
      ++tries;
      ASSERT_LE(tries, 2);
    }
  }
  EXPECT_TRUE(sim::FiredFault());
  EXPECT_GT(file_reads.calls, file_reads.failing_call);
}

TEST_F(HostFaults, PinnedMemoryByTheDriversCountIsWithinTheBudgetAndComesBack) {
  const TestModel& model = ModelOf(64);
  const Bytes before = sim::Live().pinned_bytes;
  pager::Pager pager(Budgets(8, 32));
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, NewStream(), 2);
  EXPECT_LE(sim::Live().pinned_bytes - before, pager.Stats().host_bytes);
  EXPECT_GE(pager.Stats().pinned_host_bytes, 20 * layer());
  EXPECT_EQ(sim::Live().registered_bytes + CachedBytesOfAll(), 0U);
  EXPECT_THAT(Logged(PAGER_LOG_INFO), ElementsAre(HasSubstr("PAGER_HOST_BUDGET")));
  vbar.Close();
  const TestModel& small = ModelOf(24);
  pager::Vbar next(pager, small.model);
  Steps(next, small, NewStream());
  EXPECT_EQ(next.Stats().disk_bytes, 0U);
}

TEST_F(HostFaults, AnEditSpillsOnlyOnceItHasReachedRam) {
  TestModel& model = ModelOf(24);
  pager::Pager pager(Budgets(30, 16));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream);
  CheckReads();
  auto held = Hold(stream);
  const uint64_t polls = sim::Calls("cuEventQuery");
  auto edits = std::async(std::launch::async, [&] {
    for (uint32_t id = 0; id < model.size(); ++id) Overwrite(vbar, model, id, stream, 'e');
  });
  // Only a writer that is waiting polls this often.
  while (sim::Calls("cuEventQuery") < polls + 600) std::this_thread::yield();
  held = nullptr;
  edits.get();
  EXPECT_GT(vbar.Stats().spilled_bytes, 0U);
  vbar.Unload();
  Steps(vbar, model, stream);
}

TEST_F(HostFaults, PagesAreReadBeforeTheRingHasRoomForThem) {
  const TestModel& model = ModelOf(200);
  pager::Pager pager(Budgets(2, 64));
  pager::Vbar vbar(pager, model.model);
  const pager::Lease first = vbar.Pin(0, NewStream());
  EXPECT_GE(pager.Stats().disk_bytes, pager.Stats().uploaded_bytes + 2 * layer());
}

TEST_F(HostFaults, ATableInUseKeepsItsFileLocked) {
  const TestModel& model = ModelOf(24, [](uint32_t id, pager_tensor& tensor, auto&) {
    tensor.flags = id == 0 ? PAGER_TENSOR_TABLE : 0;
  });
  const TestModel& other = ModelOf(24);
  pager::Pager pager(Budgets(8, 40));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Lease rows = vbar.Pin(0, stream, PAGER_PIN_ROWS);
  pager::Vbar second(pager, other.model);
  Steps(second, other, stream);
  CheckReads();
  Read(stream, rows.Address(0), model.contents[0], kSlow);
  rows.Unpin();
  Steps(vbar, model, stream);
  CheckReads();
  Steps(vbar, model, stream);
  AwaitNothingRegistered();
  EXPECT_LE(pager.Stats().peak_host_bytes, 40 * layer());
}

TEST_F(HostFaults, AGraphKeepsItsFilesLockedAndNoNewOneCanStream) {
  const TestModel& model = ModelOf(24);
  const TestModel& other = ModelOf(24);
  pager::Pager pager(Budgets(12, 40));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  std::optional<CapturedStep> step(std::in_place, device(), vbar, model);
  step->Capture({stream});
  pager::Vbar second(pager, other.model);
  Steps(second, other, stream);
  second.Unload();
  pager.SetBudget(14 * layer());  // The driver keeps books on the second model too.
  step->Replay(stream);
  EXPECT_FAILS(pager::Graph(second), PAGER_ERROR_UNSUPPORTED, "raise the host budget");
  step.reset();
  Steps(vbar, model, stream);
  CheckReads();
  Steps(vbar, model, stream);
  AwaitNothingRegistered();
  EXPECT_LE(pager.Stats().peak_host_bytes, 40 * layer());
}

TEST_F(HostFaults, TheEnvironmentWinsAndATinyBudgetIsRefused) {
  pager_options options = Budgets(8, 0);
  options.host_budget = kMiB - 1;
  EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_INVALID_ARGUMENT, "the smallest is 1MiB");
  const ScopedVariable budget("PAGER_HOST_BUDGET", "3MiB");
  EXPECT_EQ(pager::Pager(options).Stats().host_budget_bytes, 3 * kMiB);
}

}  // namespace
}  // namespace libpager::test
