// How well the pager caches the experts of a mixture, between LRU and the best possible.
//
// It decodes the experts of Qwen3-30B-A3B (48 layers of 128, 8 of them routed) in a quarter of
// their size, each scaled down to three pages, and counts the bytes that the pager uploads.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <numbers>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "libpager/base/format.h"
#include "pager/pager.hpp"

namespace libpager {
namespace {

constexpr uint32_t kLayers = 48;
constexpr uint32_t kExperts = 128;
constexpr uint32_t kRouted = 8;
constexpr uint32_t kCached = kLayers * kExperts / 4;
constexpr uint64_t kExpertBytes = uint64_t{3} * 4096;
constexpr size_t kTokens = 600;
constexpr size_t kWarmUpUses = size_t{100} * kLayers * kRouted;
constexpr double kTarget = 0.25;

using Trace = std::vector<uint32_t>;  // Experts, numbered over all layers.

// Each expert's appeal wanders, forgetting half of itself in `half_life` tokens. A token goes to
// those whose appeal is highest after noise, so that they are drawn in proportion to exp(appeal).
Trace Route(double skew, double half_life) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> normal(0, skew);
  std::extreme_value_distribution<double> noise;
  std::vector<double> appeal(size_t{kLayers} * kExperts);
  for (double& value : appeal) value = normal(random);
  const double kept = std::exp2(-1 / half_life);
  Trace trace;
  for (size_t turn = 0; turn < kTokens * kLayers; ++turn) {
    std::vector<std::pair<double, uint32_t>> scores;
    for (uint32_t id = turn % kLayers * kExperts; scores.size() < kExperts; ++id) {
      appeal[id] = kept * appeal[id] + std::sqrt(1 - kept * kept) * normal(random);
      scores.emplace_back(-appeal[id] - noise(random), id);
    }
    std::ranges::partial_sort(scores, scores.begin() + kRouted);
    for (uint32_t rank = 0; rank < kRouted; ++rank) trace.push_back(scores[rank].second);
  }
  return trace;
}

// Of a cache that evicts the expert whose latest use has the lowest worth.
double MissRate(const Trace& trace, const std::vector<int64_t>& worth) {
  std::set<std::pair<int64_t, uint32_t>> cache;
  std::vector<int64_t> latest(size_t{kLayers} * kExperts);
  size_t misses = 0;
  for (size_t use = 0; use < trace.size(); ++use) {
    const uint32_t id = trace[use];
    if (cache.erase({latest[id], id}) == 0 && use >= kWarmUpUses) ++misses;
    if (cache.size() == kCached) cache.erase(cache.begin());
    cache.emplace(latest[id] = worth[use], id);
  }
  return static_cast<double>(misses) / static_cast<double>(trace.size() - kWarmUpUses);
}

double LruMissRate(const Trace& trace) {
  std::vector<int64_t> worth(trace.size());
  std::iota(worth.begin(), worth.end(), 0);
  return MissRate(trace, worth);
}

double BeladyMissRate(const Trace& trace) {
  std::vector<int64_t> worth(trace.size());
  std::vector<int64_t> next_use(size_t{kLayers} * kExperts, std::ssize(trace));
  for (int64_t use = std::ssize(trace); use-- > 0;) {
    worth[use] = -std::exchange(next_use[trace[use]], use);
  }
  return MissRate(trace, worth);
}

// What a cache could learn from the routing so far if it knew how the trace is made: a Bayesian
// filter with the true skew and half-life, which keeps a normal belief about each expert's appeal.
class InformedFilter {
 public:
  InformedFilter(double skew, double half_life)
      : kept_(std::exp2(-1 / half_life)),
        prior_variance_(skew * skew),
        beliefs_(size_t{kLayers} * kExperts, {0, prior_variance_}),
        scales_(kLayers, std::exp(-prior_variance_ / 2) * kRouted / kExperts) {}

  // Takes in one layer's routing, and sets the chance of each of its experts at the next token.
  void Observe(std::span<const uint32_t> routed, std::vector<double>& chances) {
    const uint32_t layer = routed[0] / kExperts;
    double expected = 0;
    for (uint32_t id = layer * kExperts; id < (layer + 1) * kExperts; ++id) {
      const auto [mass, first, second] = Moments(id, std::ranges::count(routed, id) > 0);
      const double mean = first / mass;
      const double variance = std::max(second / mass - mean * mean, 1e-3);
      beliefs_[id] = {kept_ * mean, std::lerp(prior_variance_, variance, kept_ * kept_)};
      expected += chances[id] = Moments(id, true)[0];
    }
    scales_[layer] *= std::sqrt(kRouted / expected);
  }

 private:
  // Of the belief times the likelihood, by nine points.
  std::array<double, 3> Moments(uint32_t id, bool routed) const {
    constexpr double kSpacing = 0.9;
    std::array<double, 3> sums{};
    for (int point = -4; point <= 4; ++point) {
      const double z = point * kSpacing;
      const double appeal = beliefs_[id].first + z * std::sqrt(beliefs_[id].second);
      const double passed_over = std::exp(-scales_[id / kExperts] * std::exp(appeal));
      const double mass = kSpacing * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi) *
                          (routed ? 1 - passed_over : passed_over);
      sums = {sums[0] + mass, sums[1] + mass * appeal, sums[2] + mass * appeal * appeal};
    }
    return sums;
  }

  double kept_;
  double prior_variance_;
  std::vector<std::pair<double, double>> beliefs_;  // Mean and variance.
  std::vector<double> scales_;                      // Of each layer, so that kRouted are expected.
};

double InformedMissRate(const Trace& trace, InformedFilter filter) {
  std::vector<double> chances(size_t{kLayers} * kExperts);
  std::vector<uint32_t> cache;
  size_t misses = 0;
  for (size_t use = 0; use < trace.size(); use += kRouted) {
    const auto routed = std::span(trace).subspan(use, kRouted);
    filter.Observe(routed, chances);
    const size_t hits =
        std::erase_if(cache, [&](uint32_t id) { return std::ranges::count(routed, id) > 0; });
    if (use >= kWarmUpUses) misses += kRouted - hits;
    if (constexpr size_t kOthers = kCached - kRouted; cache.size() > kOthers) {
      std::ranges::nth_element(cache, cache.begin() + kOthers, std::greater(),
                               [&](uint32_t id) { return chances[id]; });
      cache.resize(kOthers);
    }
    cache.insert(cache.end(), routed.begin(), routed.end());
  }
  return static_cast<double>(misses) / static_cast<double>(trace.size() - kWarmUpUses);
}

double PagerMissRate(const Trace& trace) {
  const std::vector<char> bytes(kExperts * kExpertBytes);
  const std::array<int64_t, 3> shape{kExperts, 1, kExpertBytes};
  pager::Model model;
  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    model.Add({.name = Format("layers.{}.experts", layer).c_str(),
               .shape = shape.data(),
               .rank = shape.size(),
               .flags = PAGER_TENSOR_ROUTED,
               .bytes = bytes.size(),
               .memory = bytes.data()});
  }
  pager::Pager pager({.device = "host", .budget = kCached * kExpertBytes});
  pager::Vbar vbar(pager, model);
  uint64_t warm_up_bytes = 0;
  for (size_t use = 0; use < trace.size(); use += kRouted) {
    if (use == kWarmUpUses) warm_up_bytes = vbar.Stats().uploaded_bytes;
    std::vector<pager_range> ranges;
    for (const uint32_t id : std::span(trace).subspan(use, kRouted)) {
      ranges.push_back({id / kExperts, id % kExperts * kExpertBytes, kExpertBytes});
    }
    vbar.PinRanges(ranges).Unpin();
  }
  return static_cast<double>(vbar.Stats().uploaded_bytes - warm_up_bytes) /
         static_cast<double>((trace.size() - kWarmUpUses) * kExpertBytes);
}

int Compare() {
  std::cout << "| skew | half-life | LRU misses | libpager | Belady | gap closed | if informed |\n"
               "|---|---|---|---|---|---|---|\n";
  bool met = true;
  for (const double skew : {0.5, 1.0, 2.0}) {
    for (const double half_life : {30.0, 300.0}) {
      const Trace trace = Route(skew, half_life);
      const double lru = LruMissRate(trace);
      const double ours = PagerMissRate(trace);
      const double best = BeladyMissRate(trace);
      const double informed = InformedMissRate(trace, {skew, half_life});
      const double closed = (lru - ours) / (lru - best);
      met &= closed >= kTarget;
      std::cout << Format("| {} | {} | {:.1f}% | {:.1f}% | {:.1f}% | {:.0f}%{} | {:.0f}% |\n", skew,
                          half_life, 100 * lru, 100 * ours, 100 * best, 100 * closed,
                          closed >= kTarget ? "" : " MISSED", 100 * (lru - informed) / (lru - best))
                << std::flush;
    }
  }
  return met ? 0 : 1;
}

}  // namespace
}  // namespace libpager

int main() {
  try {
    return libpager::Compare();
  } catch (const std::exception& error) {
    std::cerr << "experts_bench: " << error.what() << '\n';
    return 2;
  }
}
