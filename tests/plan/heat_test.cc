#include "libpager/plan/heat.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

namespace libpager {
namespace {

constexpr uint32_t kPages = 256;
constexpr uint32_t kFrames = kPages / 4;
constexpr int kUses = 64 * kPages;

// Over the second half of the uses.
double HitRate(const std::function<PageId(int)>& page_at) {
  Heat heat(kPages);
  std::vector<PageId> cache;
  int hits = 0;
  for (int use = 0; use < kUses; ++use) {
    const PageId page = page_at(use);
    heat.Touch(page, kFrames);
    if (std::ranges::find(cache, page) != cache.end()) {
      hits += use >= kUses / 2 ? 1 : 0;
    } else if (cache.size() < kFrames) {
      cache.push_back(page);
    } else {
      *std::ranges::min_element(cache, {}, [&](PageId cached) { return heat.Of(cached); }) = page;
    }
  }
  return hits / (kUses / 2.0);
}

TEST(HeatTest, ASweepKeepsAFixedSet) {
  EXPECT_GT(HitRate([](int use) { return use % kPages; }), 0.24);
}

TEST(HeatTest, FrequentPagesOutlastRareOnes) {
  std::mt19937 random(1);
  // Half of the uses go to 48 pages. LRU would hit on 39%.
  EXPECT_GT(HitRate([&](int use) { return use % 2 == 0 ? random() % 48 : 48 + random() % 208; }),
            0.51);
}

TEST(HeatTest, PagesThatWereFrequentGiveWayWhenTheRoutingMoves) {
  std::mt19937 random(1);
  // 56 new pages after every 512 uses: at best 89% hit.
  EXPECT_GT(HitRate([&](int use) { return (use / 512 * uint64_t{56} + random() % 56) % kPages; }),
            0.8);
}

}  // namespace
}  // namespace libpager
