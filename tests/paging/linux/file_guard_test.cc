// The order of a writer and the device's reads, and what is noticed where Linux grants no lease.
#include <sys/wait.h>

#include <future>

#include "tests/paging/linux/file_changes.h"
#include "tests/paging/linux/file_reads.h"
#include "tests/sim/sim.h"
#include "tests/support/captured_step.h"

namespace libpager::test {
namespace {

class Writers : public Simulated {
 protected:
  // Returns once the guard's thread waits for held work. Without that wait, the write is done.
  static std::future<void> OverwriteBehindHeldWork(const std::string& path) {
    const uint64_t polls = sim::BlockedPolls();
    std::future<void> writer = std::async(std::launch::async, Overwrite, path);
    while (sim::BlockedPolls() == polls && !IsDone(writer)) std::this_thread::yield();
    EXPECT_FALSE(IsDone(writer));
    return writer;
  }

  static bool IsDone(const std::future<void>& work) {
    return work.wait_for(Seconds(0)) == std::future_status::ready;
  }
};

TEST_F(Writers, WaitForTheCopiesThatAreQueued) {
  const TestModel model = Layers(6, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 3);
  CheckReads();
  std::shared_ptr<void> gate = Hold(stream);
  Steps(vbar, model, stream);
  std::future<void> writer = OverwriteBehindHeldWork(model.path);
  gate = nullptr;
  writer.get();
  CheckReads();
  EXPECT_FAILS(vbar.Pin(0, stream), PAGER_ERROR_FILE_CHANGED, model.path);
}

TEST_F(Writers, WaitForAGraphsCopies) {
  const TestModel model = Layers(12, 1);
  pager::Pager pager(Options(6 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  CapturedStep step(device(), vbar, model);
  step.Capture({stream});
  step.Replay(stream);
  std::shared_ptr<void> gate = Hold(stream);
  step.Launch(stream);
  std::future<void> writer = OverwriteBehindHeldWork(model.path);
  gate = nullptr;
  writer.get();
  step.Check();
  EXPECT_FAILS(step.Launch(stream), PAGER_ERROR_FILE_CHANGED, model.path);
}

TEST_F(Writers, WaitForALeaseThatReadsTheFileInPlaceAndLetItsHolderGoOn) {
  const TestModel model({4 * page(), page(), page(), page()},
                        [](uint32_t id, pager_tensor& tensor, const std::string&) {
                          if (id == 0) tensor.flags = PAGER_TENSOR_TABLE;
                        });
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Lease rows = vbar.Pin(0, stream, PAGER_PIN_ROWS);
  ASSERT_TRUE(sim::IsOnHost(reinterpret_cast<cuda::Pointer>(rows.Address(0))));
  EXPECT_FALSE(Descriptor(open(model.path.c_str(), O_WRONLY | O_NONBLOCK)));  // The break begins.
  Use(vbar, model, 1, stream);
  CheckReads();
  std::shared_ptr<void> gate = Hold(stream);
  Read(stream, rows.Address(0), model.contents[0]);
  rows.Unpin();
  std::future<void> writer = OverwriteBehindHeldWork(model.path);
  gate = nullptr;
  writer.get();
  CheckReads();
}

TEST_F(Writers, DoNotWaitForAClosedVbarOrForAForkedChild) {
  const TestModel model = Layers(2, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  const auto count_descriptors = [&] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [&](const std::filesystem::path& entry) {
                                   std::error_code gone;
                                   return std::filesystem::equivalent(entry, model.path, gone);
                                 });
  };
  const auto in_parent = count_descriptors();
  if (!kUnderSanitizer) {  // Their allocators may be locked in a child.
    const pid_t child = fork();
    if (child == 0) _exit(count_descriptors() == in_parent - 1 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  vbar.Close();
  EXPECT_TRUE(Descriptor(open(model.path.c_str(), O_WRONLY | O_NONBLOCK)));
}

class WithNoLease : public Simulated {
 protected:
  WithNoLease() { file_reads.are_remote = true; }
  ~WithNoLease() override { file_reads.are_remote = false; }
};

TEST_F(WithNoLease, AWriteToAnyFileFailsTheVeryNextCall) {
  FileChanges writes = Writes();
  writes.erase("through a mapping, keeping the date");  // The manual says that it can hide.
  for (const auto& [name, change] : writes) {
    SCOPED_TRACE(name);
    TestModel model = Layers(2, 1);
    const std::string other = model.folder.Write("other.bin", std::string(page(), 'o'));
    // The kernel's clock is coarse.
    std::filesystem::last_write_time(
        other, std::filesystem::last_write_time(other) - std::chrono::hours(1));
    model.model.Add({.name = "other", .bytes = page(), .path = other.c_str()});
    pager::Pager pager(Options(4 * page()));
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    Steps(vbar, model, stream, 2);
    ASSERT_TRUE(Descriptor(open(other.c_str(), O_WRONLY | O_NONBLOCK)));
    vbar.CheckFiles();
    change(other);
    EXPECT_FAILS(vbar.Pin(0, stream), PAGER_ERROR_FILE_CHANGED, other);
    EXPECT_FAILS(vbar.CheckFiles(), PAGER_ERROR_FILE_CHANGED, other);
  }
}

TEST_F(WithNoLease, WhatChangesNoByteStopsNothing) {
  const TestModel model = Layers(4, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (const auto& [name, change] : HarmlessChanges(/*under_lease=*/false)) {
    SCOPED_TRACE(name);
    change(model.path);
    Steps(vbar, model, stream);
    vbar.CheckFiles();
  }
}

TEST_F(WithNoLease, AStepWhoseQueuedCopiesMetAWriteIsNotVouchedFor) {
  const TestModel model = Layers(6, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 3);
  CheckReads();
  std::shared_ptr<void> gate = Hold(stream);
  for (uint32_t id = 0; id < model.size(); ++id) vbar.Pin(id, stream).Unpin();
  Overwrite(model.path);
  gate = nullptr;
  Finish(stream);
  EXPECT_FAILS(vbar.CheckFiles(), PAGER_ERROR_FILE_CHANGED, model.path);
}

}  // namespace
}  // namespace libpager::test
