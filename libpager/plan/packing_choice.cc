#include "libpager/plan/packing_choice.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "libpager/plan/simulation.h"

namespace libpager {
namespace {

constexpr double kWorthSwitching = 0.95;
constexpr double kWorthSavingRam = 1.1;
constexpr int kMostPatience = 1024;
// A correction for the other kind of plan fades, so that a bad moment is not held against it.
constexpr double kMemory = 0.98;

}  // namespace

size_t PackingChoice::Choose(std::vector<Plan> plans, const Layout& layout,
                             std::vector<double> shares) {
  plans_ = std::move(plans);
  layout_ = &layout;
  shares_ = std::move(shares);
  chosen_ = std::min(chosen_, plans_.size() - 1);
  doubts_ = 0;
  if (always_packs_) return chosen_ = plans_.size() - 1;
  return chosen_ = may_pack_ ? Best() : 0;
}

double PackingChoice::DecoderRate() const {
  return decoder_rate_ > 0 ? decoder_rate_ : kUsualDecoderOverLink * link_rate_;
}

void PackingChoice::PreferPacking(bool prefers) {
  if (!std::exchange(prefers_packing_, prefers) && prefers) DoWithoutObservations();
}

void PackingChoice::DoWithoutObservations() {
  if (link_rate_ == 0) link_rate_ = kDefaultLinkRate;
  may_pack_ = true;
}

bool PackingChoice::Retreat() {
  if (always_packs_ || chosen_ == 0 || !std::exchange(may_pack_, false)) return false;
  patience_ = std::min(4 * patience_, kMostPatience);
  return true;
}

bool PackingChoice::Observe(MeasuredStep step) {
  if (step.whole > Seconds()) {
    // That is its rate if it limits the step. If not, packing gains nothing at any rate.
    if (!is_packed())
      link_rate_ =
          std::max(link_rate_, static_cast<double>(plan().streamed_bytes) / step.whole.count());
    const Seconds decoding(static_cast<double>(plan().decoded_bytes) / DecoderRate());
    compute_ = std::max(step.between_pins - decoding, Seconds());
    double& other = corrections_[is_packed() ? 0 : 1];
    other = std::pow(other, kMemory);
    corrections_[is_packed() ? 1 : 0] *= std::max(step.whole / Predict(chosen_), 1e-3);
  } else {
    DoWithoutObservations();
  }
  const size_t best = Best();
  doubts_ = best == chosen_ ? 0 : doubts_ + 1;
  if (!is_packed()) {
    const bool switches = doubts_ >= std::max(patience_, kDoubtsToSwitch);
    has_stayed_raw_ |= doubts_ == 0;
    may_pack_ = switches;
    return switches;
  }
  if (doubts_ == 0) patience_ = 1;
  if (doubts_ < kDoubtsToSwitch) return false;
  if (best == 0) patience_ = std::min(2 * patience_, kMostPatience);
  return true;
}

Seconds PackingChoice::Predict(size_t plan) const {
  const Pace pace{.shares = shares_,
                  .compute = compute_,
                  .link_rate = link_rate_,
                  .decoder_rate = DecoderRate()};
  return SimulateStep(plans_[plan], *layout_, pace, StartsOf(shares_)) *
         corrections_[plan > 0 ? 1 : 0];
}

// Packing must be clearly better to begin, and ends as soon as it is worse.
size_t PackingChoice::Best() const {
  const Seconds to_beat =
      Predict(0) * (chosen_ == 0 ? kWorthSwitching : 1) * (prefers_packing_ ? kWorthSavingRam : 1);
  // A plan that streams nothing depends neither on the host's memory nor on a link that is shared.
  const size_t last = plans_.size() - 1;
  if (plans_[last].streamed_bytes == 0 && Predict(last) < to_beat) return last;
  size_t best = 0;
  Seconds least = to_beat;
  for (size_t plan = 1; plan <= last; ++plan) {
    const Seconds predicted = Predict(plan);
    const Seconds time = predicted * (plan == chosen_ ? kWorthSwitching : 1);
    if (predicted >= to_beat || time >= least) continue;
    best = plan;
    least = time;
  }
  return best;
}

}  // namespace libpager
