// What Wine would let pass, and Windows would not.
#include <thread>

#include "libpager/os/direct_file.h"
#include "libpager/os/library.h"
#include "libpager/os/parallel.h"
#include "libpager/os/process.h"
#include "libpager/pack/cache_folder.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

TEST(Windows, AnUnbufferedReadThatIsNotAlignedIsAnError) {
  const TempFolder folder;
  const std::string path = folder.Write("blocks", std::string(3 * kDirectBlock, 'x'));
  const Descriptor file = Reopen(OpenToRead(path), FileAccess::kRead, Caching::kNone);
  const BlockBuffer buffer(2 * kDirectBlock);
  const std::span block = buffer.span().first(kDirectBlock);
  EXPECT_EQ(ReadDirect(file, kDirectBlock, block, path), kDirectBlock);
  EXPECT_FAILS(ReadDirect(file, 512, block, path), PAGER_ERROR_INTERNAL, "not aligned");
  EXPECT_FAILS(ReadDirect(file, 0, block.first(512), path), PAGER_ERROR_INTERNAL, "not aligned");
  EXPECT_FAILS(ReadDirect(file, 0, buffer.span().subspan(512, kDirectBlock), path),
               PAGER_ERROR_INTERNAL, "not aligned");
}

// The race is within libgcc, where no test can set the order. Unmended, it shows once in some 700.
TEST(Windows, AThreadThatEndsAtOnceIsTheOneThatIsJoined) {
  const auto start_one = [](size_t /*index*/) {
    std::thread::id seen;
    std::thread thread([&] { seen = std::this_thread::get_id(); });
    const std::thread::id given = thread.get_id();
    thread.join();
    EXPECT_EQ(given, seen);
  };
  ParallelFor(4000, start_one, 8);
}

TEST(Windows, ADriverIsNotLookedForInTheWorkingFolderOrOnThePath) {
  const TempFolder folder;
  const std::string planted = folder / "planted.dll";
  std::filesystem::copy_file(ReadVariable("PAGER_TEST_DLL").value(), planted);
  const ScopedVariable path("PATH", folder.path());
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  EXPECT_FAILS(Library("planted.dll"), PAGER_ERROR_NO_DEVICE, "planted.dll");
  std::filesystem::current_path(before);
  EXPECT_NE(Library(planted.c_str()).Find("pager_version"), nullptr);
}

TEST(Windows, CachesAreInTheUsersLocalApplicationData) {
  EXPECT_EQ(CacheFolder(), ReadVariable("LOCALAPPDATA").value() + R"(\libpager)");
}

TEST(Windows, NoAbsolutePathStaysInsideAFolder) {
  for (const char* path : {R"(C:\a)", "C:a", R"(\a)", R"(\\host\share\a)", R"(a\..\..\b)"})
    EXPECT_FALSE(StaysInside(path)) << path;
  EXPECT_TRUE(StaysInside(R"(a\b)"));
}

}  // namespace
}  // namespace libpager::test
