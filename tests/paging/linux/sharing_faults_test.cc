#include "libpager/os/clock.h"
#include "tests/paging/feature_faults.h"
#include "tests/paging/linux/daemon.h"

namespace libpager::test {
namespace {

TEST_F(FeatureFaults, EachCallOfSharingFailsInTurn) {
  if (!TestDaemon::IsBuilt()) GTEST_SKIP() << "PAGER_TEST_DAEMON is not set";
  TestDaemon daemon;
  daemon.Start(100 * page());
  // A new file with a deleted one's inode could be offered its frames, and then stop sharing.
  std::deque<TestModel> models;
  Sweep({"cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMemMap",
         "cuMemSetAccess", "cuMemcpyDtoHAsync", "cuMemRelease"},
        [&](const auto& inject) {
          const TestModel& model = models.emplace_back(std::vector(3, page()));
          Engine first(Options(model.bytes), model);
          while (first.Stats().resident_bytes < model.bytes) first.Read(model.size());
          first.Read(model.size());
          inject();
          Engine second(Options(model.bytes), model);
          const auto deadline = Clock::now() + Seconds(30);
          while (second.Stats().loaded_bytes < model.bytes && !sim::FiredFault() &&
                 Clock::now() < deadline) {
            sim::Drain();  // Only a page at rest is given.
            std::this_thread::yield();
          }
          second.Read(model.size());
          first.Read(model.size());
          return second.Stats().uploaded_bytes == 0;
        });
}

}  // namespace
}  // namespace libpager::test
