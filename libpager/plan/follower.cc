#include "libpager/plan/follower.h"

#include <algorithm>
#include <bit>

namespace libpager {
namespace {

constexpr size_t kShortestHistory = 1024;
constexpr size_t kShortestRun = 8;  // Random pins repeat for less than this.

}  // namespace

Follower::Follower(const Manifest& manifest, Cycle guess, Bytes negligible)
    : manifest_(manifest),
      negligible_(negligible),
      history_(std::bit_ceil(
          std::max({kShortestHistory, 8 * manifest.weights().size(), 2 * guess.size()}))) {
  Adopt(std::move(guess));
}

void Follower::Adopt(Cycle cycle) {
  cycle_ = std::move(cycle);
  bytes_before_.assign(1, 0);
  uses_of_.assign(manifest_.weights().size(), {});
  for (uint32_t i = 0; i < cycle_.size(); ++i) {
    bytes_before_.push_back(bytes_before_.back() + manifest_.weights()[cycle_[i].weight].bytes);
    uses_of_[cycle_[i].weight].push_back(i);
  }
  position_ = 0;
  index_ = 0;
  jump_to_.reset();
  doubt_ = 0;
}

bool Follower::Exclude(const std::vector<bool>& weights) {
  Cycle rest = cycle_;
  if (std::erase_if(rest, [&](const Use& use) { return weights[use.weight]; }) == 0) return false;
  Adopt(std::move(rest));
  return true;
}

uint64_t Follower::Pinned(WeightId weight, bool joins_previous) {
  const Use* expected = cycle_.empty() ? nullptr : &cycle_[index_];
  surprised_ |= expected == nullptr || expected->weight != weight ||
                expected->joins_previous != joins_previous;
  At(tickets_) = {{weight, joins_previous}, expected != nullptr ? expected->held_over : 0};
  doubt_ = Advance(weight) ? doubt_ - std::min<size_t>(doubt_, 1) : doubt_ + 1;
  return tickets_++;
}

void Follower::Unpinned(uint64_t ticket) {
  if (tickets_ - ticket > history_.size()) return;
  Record& record = At(ticket);
  record.use.held_over = static_cast<uint32_t>(tickets_ - 1 - ticket);
  surprised_ |= record.use.held_over > record.expected_held_over;
}

bool Follower::IsJustAhead(size_t from, size_t to) const {
  if (from == to) return true;
  const Bytes wrap = to < from ? bytes_before_.back() : 0;
  return bytes_before_[to] + wrap - bytes_before_[from] <= negligible_;
}

// Moving on frees the ring's frames for later pages, so one stray pin must not do it: a far jump
// takes two pins that agree.
bool Follower::Advance(WeightId weight) {
  size_t found = index_;
  if (cycle_.empty() || cycle_[index_].weight != weight) {
    const std::vector<uint32_t>& uses = uses_of_[weight];
    if (uses.empty()) return false;
    const auto next = std::ranges::lower_bound(uses, index_);
    found = next != uses.end() ? *next : uses.front();
  }
  const size_t after = found + 1 == cycle_.size() ? 0 : found + 1;
  if (!IsJustAhead(index_, found) && !(jump_to_ && IsJustAhead(*jump_to_, found))) {
    jump_to_ = after;
    return false;
  }
  position_ += static_cast<int64_t>(found + 1 + (found < index_ ? cycle_.size() : 0) - index_);
  index_ = after;
  jump_to_.reset();
  return true;
}

bool Follower::Review() {
  const size_t weights = manifest_.weights().size();
  if (!surprised_ || tickets_ - reviewed_at_ < std::max(kShortestRun, weights / 4)) return false;
  surprised_ = false;
  reviewed_at_ = tickets_;

  std::vector<Use> recent;
  for (uint64_t ticket = tickets_ - std::min<uint64_t>(tickets_, history_.size());
       ticket < tickets_; ++ticket) {
    recent.push_back(At(ticket).use);
  }
  Cycle found = FindCycle(recent, std::max(kShortestRun, weights));
  // One pass is better evidence than a guess.
  if (found.empty() && is_guess_ && tickets_ < 2 * weights)
    found = FindFirstPass(recent, std::max(kShortestRun, weights * 3 / 4), kShortestRun);
  if (found.empty() ? cycle_.empty() || doubt_ < std::max(kShortestRun, weights)
                    : found == cycle_) {
    return false;
  }
  Adopt(std::move(found));
  is_guess_ = false;
  // Find our place: the start of the cycle that the latest pins spell.
  const auto same = [](const Use& a, const Use& b) { return a.weight == b.weight; };
  if (!cycle_.empty()) {
    const auto latest = std::ranges::find_end(recent, cycle_, same);
    index_ = (recent.end() - latest.end()) % cycle_.size();
    position_ = static_cast<int64_t>(index_);
  }
  return true;
}

}  // namespace libpager
