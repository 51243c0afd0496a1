#include "libpager/plan/steady_share.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace libpager {
namespace {

constexpr Bytes kLargeRisesInShare = 4;
// One fall is often followed by smaller ones, as an allocator's cache settles.
constexpr Bytes kMarginsInShare = 64;
constexpr uint32_t kStepsOfTrial = 16;
constexpr uint64_t kMostCaution = 1024;

}  // namespace

Bytes SteadyShare::Follow(Bytes share, Bytes minimum) {
  if (bytes_ == 0) bytes_ = least_share_ = share;
  least_share_ = std::min(least_share_, share);
  if (share >= bytes_) return bytes_;
  if (std::exchange(steps_on_trial_, 0) > 0) caution_ = std::min(8 * caution_, kMostCaution);
  forgone_ = 0;
  const Bytes margin = std::min(bytes_ - share, share / kMarginsInShare);
  return bytes_ = std::max(share - margin, std::min(share, minimum));
}

void SteadyShare::EndStep(Bytes whole) {
  const Bytes share = std::exchange(least_share_, std::numeric_limits<Bytes>::max());
  steps_on_trial_ -= std::min(steps_on_trial_, 1U);
  if (bytes_ == 0 || share == std::numeric_limits<Bytes>::max()) return;
  const Bytes gain = Less(share, bytes_);
  forgone_ += gain;
  const bool is_large =
      gain >= bytes_ / kLargeRisesInShare || (gain > 0 && share >= whole && caution_ == 1);
  // A new plan takes at most about as long as loading its memory.
  if (!is_large && forgone_ < caution_ * bytes_) return;
  bytes_ = share;
  forgone_ = 0;
  steps_on_trial_ = kStepsOfTrial;
}

}  // namespace libpager
