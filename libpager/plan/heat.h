#pragma once

#include <vector>

#include "libpager/plan/layout.h"

namespace libpager {

// Ranks the pages of a mixture by how often they were used lately. How long "lately" should be
// depends on how fast the routing drifts, so it keeps several rankings, and follows the one whose
// top pages have had the most hits. It counts in uses and never in time.
class Heat {
 public:
  explicit Heat(uint32_t pages);

  // A use that routing chose. `frames` is how many pages the cache holds.
  void Touch(PageId page, uint32_t frames);
  // Any other, which says nothing of the best ranking, and so costs no review of them.
  void Count(PageId page);

  // The lowest is evicted first. Values are comparable until the next use.
  double Of(PageId page) const { return rankings_[best_].ranks[page]; }

 private:
  struct Ranking {
    double half_life;  // In uses. With 0 the ranks never change, which is what a sweep needs.
    // The logarithm of a page's decayed count, plus the time in half-lives: so none need be aged.
    std::vector<double> ranks;
    double lowest_cached = 0;
    double hits = 0;
  };

  void Review(uint32_t frames);

  std::vector<Ranking> rankings_;
  size_t best_ = 0;
  uint64_t uses_ = 0;
  uint64_t touches_ = 0;
};

}  // namespace libpager
