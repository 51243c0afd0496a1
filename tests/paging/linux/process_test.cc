// Forked children, and exits with work in flight.
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/rig.h"

namespace libpager::test {
namespace {

TEST_P(Contract, AForkedChildThatClosesEverythingAndExitsDoesNoHarm) {
  const TestModel model = Layers(6, 2);
  pager::Pager pager(Options(6 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2, kSlow / 5);
  const pager::Lease lease = vbar.Pin(0, stream);
  const pid_t child = fork();
  if (child == 0) {
    // Closing in the child must not even allocate, since another thread may have held that lock.
    _exit(pager_unpin(lease.get()) == PAGER_OK && pager_vbar_close(vbar.get()) == PAGER_OK &&
                  pager_destroy(pager.get()) == PAGER_OK
              ? 0
              : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  Read(stream, lease.Address(0), model.contents[0]);
  Steps(vbar, model, stream, 2);
}

TEST_F(Simulated, AForkedChildCannotPin) {
  const TestModel model = Layers(1, 1);
  pager_options options = Options(page());
  options.device = "host";
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  const pid_t child = fork();
  if (child == 0) _exit(Outcome([&] { (void)vbar.Pin(0); }).first);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), PAGER_ERROR_UNSUPPORTED);
}

TEST_P(Contract, AProcessMayExitWithWorkInFlight) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_in_flight = [&] {
    const TestModel model = Layers(6, 20);
    std::filesystem::remove_all(model.folder.path());
    pager::Pager pager(Options(60 * page()));
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    Steps(vbar, model, stream, 1, kSlow);
    const pager::Lease lease = vbar.Pin(0, stream);
    Read(stream, lease.Address(0), model.contents[0], 10 * kSlow);
    std::exit(7);
  };
  EXPECT_EXIT(exit_in_flight(), ::testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace libpager::test
