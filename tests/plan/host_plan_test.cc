#include "libpager/plan/host_plan.h"

#include <gtest/gtest.h>

namespace libpager {
namespace {

TEST(HostPlan, KeptPagesFillTheRoomAndAreSpreadThroughTheStep) {
  for (const Bytes room : {0, 130, 500, 870, 1000, 2000}) {
    std::vector<HostCandidate> pages(100, {10});
    SpreadKeptPages(pages, room);
    const double share = std::min(static_cast<double>(room) / 1000, 1.0);
    double kept = 0;
    for (size_t i = 0; i < pages.size(); ++i) {
      kept += pages[i].kept ? 1 : 0;
      EXPECT_NEAR(kept, share * static_cast<double>(i + 1), 1) << room;
    }
    EXPECT_EQ(kept, share * 100);
  }
}

TEST(HostPlan, ALittleMoreOrLessRoomMovesFewPages) {
  std::vector<HostCandidate> before(1000, {10});
  SpreadKeptPages(before, 6180);
  for (const Bytes room : {6150, 6180, 6210}) {
    std::vector<HostCandidate> after = before;
    SpreadKeptPages(after, room);
    int to_read = 0;
    for (size_t i = 0; i < after.size(); ++i) to_read += after[i].kept && !before[i].kept ? 1 : 0;
    EXPECT_LE(to_read, room > 6180 ? 4 : 0) << room;
  }
}

TEST(HostPlan, BuffersTakeLittleOfALargeBudget) {
  const Bytes room = HostRoom(12 * kGiB);
  EXPECT_GT(room - ReadAheadBytes(room, 20 * kGiB, 64 * kMiB), 12 * kGiB / 40 * 39);
  EXPECT_EQ(ReadAheadBytes(room, room, 64 * kMiB), 0U);
  EXPECT_GT(HostRoom(kMiB), kMiB * 2 / 3);
}

}  // namespace
}  // namespace libpager
