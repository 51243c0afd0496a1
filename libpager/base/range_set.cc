#include "libpager/base/range_set.h"

#include <algorithm>

namespace libpager {

void RangeSet::Add(uint64_t start, Bytes bytes) {
  if (bytes == 0) return;
  uint64_t end = start + bytes;
  auto run = runs_.upper_bound(end);
  while (run != runs_.begin() && std::prev(run)->first + std::prev(run)->second >= start) {
    --run;
    start = std::min(start, run->first);
    end = std::max(end, run->first + run->second);
    bytes_ -= run->second;
    run = runs_.erase(run);
  }
  runs_.insert(run, {start, end - start});
  bytes_ += end - start;
}

void RangeSet::Take(uint64_t start, Bytes bytes) {
  if (const Bytes rest = runs_[start] - bytes; rest > 0) runs_[start + bytes] = rest;
  runs_.erase(start);
  bytes_ -= bytes;
}

std::optional<uint64_t> RangeSet::FirstFit(Bytes bytes) const {
  for (const auto& [start, size] : runs_) {
    if (size >= bytes) return start;
  }
  return {};
}

}  // namespace libpager
