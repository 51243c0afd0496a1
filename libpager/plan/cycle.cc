#include "libpager/plan/cycle.h"

#include <algorithm>
#include <tuple>

namespace libpager {
namespace {

// `held_over` is left out: it is not known yet for the latest uses.
auto Key(const Use& use) { return std::pair(use.joins_previous, use.weight); }

// The start of the smallest rotation, so that one cycle has one spelling wherever it was cut.
size_t SmallestRotation(const Cycle& cycle) {
  const size_t size = cycle.size();
  size_t best = 0;
  size_t rival = 1;
  for (size_t matched = 0; rival < size && matched < size;) {
    const auto ours = Key(cycle[(best + matched) % size]);
    const auto theirs = Key(cycle[(rival + matched) % size]);
    if (ours == theirs) {
      ++matched;
      continue;
    }
    if (ours < theirs) {
      rival += matched + 1;
    } else {
      best = std::max(best + matched + 1, rival);
      rival = best + 1;
    }
    matched = 0;
  }
  return best;
}

}  // namespace

Cycle OneAtATime(std::span<const WeightId> order) {
  Cycle cycle;
  for (const WeightId weight : order) cycle.push_back({.weight = weight});
  return cycle;
}

Cycle FindCycle(std::span<const Use> history, size_t shortest_run) {
  // Knuth-Morris-Pratt, backwards: the last `length` uses have the period length - borders[length].
  const auto back = [&](size_t i) { return Key(history[history.size() - 1 - i]); };
  std::vector<size_t> borders(history.size() + 1);
  size_t period = 0;
  for (size_t length = 2; length <= history.size(); ++length) {
    size_t border = borders[length - 1];
    while (border > 0 && back(border) != back(length - 1)) border = borders[border];
    borders[length] = border + (back(border) == back(length - 1) ? 1 : 0);
    if (length >= shortest_run && 2 * borders[length] >= length) period = length - borders[length];
  }
  if (period == 0) return {};
  const auto finished = history.last(2 * period).first(period);
  Cycle cycle(finished.begin(), finished.end());
  std::ranges::rotate(cycle, cycle.begin() + static_cast<ptrdiff_t>(SmallestRotation(cycle)));
  return cycle;
}

Cycle FindFirstPass(std::span<const Use> history, size_t shortest_pass, size_t shortest_repeat) {
  for (size_t length = shortest_pass; length + shortest_repeat <= history.size(); ++length) {
    if (std::ranges::equal(history.subspan(length), history.first(history.size() - length), {}, Key,
                           Key))
      return {history.begin(), history.begin() + static_cast<ptrdiff_t>(length)};
  }
  return {};
}

}  // namespace libpager
