#include "libpager/plan/heat.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace libpager {
namespace {

// In sweeps: as many uses as there are pages. With 8 of 128 experts routed, that is 16 tokens.
constexpr std::array kHalfLives{1.0, 0.125, 0.25, 0.5, 2.0, 4.0, 8.0, 0.0};
constexpr uint32_t kReviewsPerSweep = 16;
constexpr double kHitsKeptPerReview = 0.98;
constexpr double kNeverUsed = -1e9;

double AddPowersOfTwo(double left, double right) {
  return std::max(left, right) + std::log2(1 + std::exp2(-std::abs(left - right)));
}

}  // namespace

Heat::Heat(uint32_t pages) {
  for (const double sweeps : kHalfLives) {
    Ranking& ranking =
        rankings_.emplace_back(Ranking{sweeps * pages, std::vector(pages, kNeverUsed)});
    for (PageId page = 0; page < pages && sweeps == 0; ++page) {
      ranking.ranks[page] = std::fmod(page * std::numbers::phi, 1);
    }
  }
}

void Heat::Touch(PageId page, uint32_t frames) {
  Count(page);
  if (++touches_ % DivideUp(rankings_[0].ranks.size(), kReviewsPerSweep) == 0) Review(frames);
}

void Heat::Count(PageId page) {
  for (Ranking& ranking : rankings_) {
    double& rank = ranking.ranks[page];
    if (rank > kNeverUsed && rank >= ranking.lowest_cached) ++ranking.hits;
    if (ranking.half_life == 0) continue;
    rank = AddPowersOfTwo(rank, static_cast<double>(uses_) / ranking.half_life);
  }
  ++uses_;
}

void Heat::Review(uint32_t frames) {
  for (Ranking& ranking : rankings_) {
    std::vector<double> ranks = ranking.ranks;
    const auto last_cached = ranks.end() - std::clamp<ptrdiff_t>(frames, 1, std::ssize(ranks));
    std::ranges::nth_element(ranks, last_cached);
    ranking.lowest_cached = *last_cached;
    ranking.hits *= kHitsKeptPerReview;
  }
  best_ = std::ranges::max_element(rankings_, {}, &Ranking::hits) - rankings_.begin();
}

}  // namespace libpager
