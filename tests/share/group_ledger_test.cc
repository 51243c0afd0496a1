#include "libpager/share/group_ledger.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "libpager/os/shared_file.h"

namespace libpager {
namespace {

TEST(GroupLedger, AnUpdateAfterTheLastMemberHasLeftLeavesNoFile) {
  const std::string name = "test-" + std::to_string(getpid());
  const std::string path = SharedFile::Folder() + "/libpager-1-" + name;
  GroupLedger ledger(name, kMiB);
  ASSERT_TRUE(std::filesystem::exists(path));
  ledger.Leave();
  ledger.Update([](GroupLedger::Use& own, const GroupLedger::Use&) { own.device = 1; });
  EXPECT_FALSE(std::filesystem::remove(path));
}

}  // namespace
}  // namespace libpager
