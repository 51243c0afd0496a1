#include "libpager/share/group_ledger.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "libpager/os/linux/shared_file.h"

namespace libpager {
namespace {

std::string Name(const std::string& group) { return group + "-" + std::to_string(getpid()); }

std::string PathOf(const std::string& group) {
  return SharedFile::Folder() + "/libpager-1-" + Name(group);
}

TEST(GroupLedger, ANewMemberRemovesOnlyTheFilesThatNobodyUses) {
  GroupLedger living(Name("living"), kMiB);
  const SharedFile being_joined(PathOf("being-joined"), kKiB);
  std::ofstream(PathOf("abandoned")) << "x";
  const std::string other_layout = SharedFile::Folder() + "/" + Name("libpager-2-test");
  std::ofstream(other_layout) << "x";

  GroupLedger(Name("new"), kMiB).Leave();
  EXPECT_FALSE(std::filesystem::remove(PathOf("abandoned")));
  EXPECT_TRUE(std::filesystem::remove(PathOf("being-joined")));
  EXPECT_TRUE(std::filesystem::remove(other_layout));
  EXPECT_TRUE(std::filesystem::remove(PathOf("living")));
}

TEST(GroupLedger, AnUpdateAfterTheLastMemberHasLeftLeavesNoFile) {
  const std::string path = PathOf("left");
  GroupLedger ledger(Name("left"), kMiB);
  ASSERT_TRUE(std::filesystem::exists(path));
  ledger.Leave();
  ledger.Update([](GroupLedger::Use& own, const GroupLedger::Use&) { own.device = 1; });
  EXPECT_FALSE(std::filesystem::remove(path));
}

}  // namespace
}  // namespace libpager
