#pragma once

#include <algorithm>
#include <array>

#include "libpager/plan/timeline.h"

namespace libpager {

inline constexpr double kUsualDecoderOverLink = 16;  // Until the decoder has been timed.

// Unless it is told to, a pager does not pack where decoding or remapping the ring costs more.
inline PackingUse PackingOn(const Options& options, bool is_host, MemoryPath path) {
  if (!options.kernels && !is_host) return PackingUse::kOff;
  const bool cannot_pay = is_host || path == MemoryPath::kUnaliased;
  return options.packing == PackingUse::kAuto && cannot_pay ? PackingUse::kOff : options.packing;
}

// One step on the device's clock, from its first pin to its last. It takes no time if its leases
// have no stream.
struct MeasuredStep {
  Seconds between_pins{};  // The model's own work, and whatever decoding ran beside it.
  Seconds whole{};
};

// Chooses among a raw plan, which is the first, and the packed ones, by their predicted steps.
class PackingChoice {
 public:
  // With `always_packs`, it takes the plan that streams least. Otherwise it stays raw until steps
  // have spoken for packing.
  explicit PackingChoice(bool always_packs) : always_packs_(always_packs) {}

  // Returns the index of the best.
  // `layout` must outlive it, and `shares` are those of a Pace.
  size_t Choose(std::vector<Plan> plans, const Layout& layout, std::vector<double> shares);
  const Plan& plan() const { return plans_[chosen_]; }

  const Plan& raw_plan() const { return plans_.front(); }
  bool is_packed() const { return chosen_ > 0; }
  bool wants_observations() const { return !always_packs_ && plans_.size() > 1; }
  // Whether the latest observation was the first to speak for another plan.
  bool is_in_doubt() const { return doubts_ == 1; }
  // Of a steady step under the chosen plan. Returns whether to choose again. That reloads most of
  // the model, so one odd step, such as a prompt's, is not enough.
  bool Observe(MeasuredStep step);
  void NoteDecoderRate(double rate) { decoder_rate_ = std::max(decoder_rate_, rate); }
  // Where each page that streams needs a copy in RAM, a smaller one is worth a slightly longer
  // step. Steps are slow until those copies are made, so it does not wait to time any.
  void PreferPacking(bool prefers);
  // Until steps have spoken for a plan.
  bool is_choosing() const { return wants_observations() && !may_pack_ && !has_stayed_raw_; }
  // The next choice goes by what is known, or else by what is usual.
  void DoWithoutObservations();
  // When steps never become steady. Returns whether to choose again.
  bool Retreat();

 private:
  static constexpr int kDoubtsToSwitch = 2;

  Seconds Predict(size_t plan) const;
  size_t Best() const;
  double DecoderRate() const;

  // In bytes a second. 0 until they have been measured.
  double link_rate_ = 0;
  double decoder_rate_ = 0;
  const bool always_packs_;
  bool prefers_packing_ = false;
  bool may_pack_ = false;
  bool has_stayed_raw_ = false;
  std::vector<Plan> plans_;
  const Layout* layout_ = nullptr;
  std::vector<double> shares_;
  size_t chosen_ = 0;
  Seconds compute_{};
  // Observed over predicted, for a raw plan and for a packed one. Without them, a machine that
  // disappoints either way would switch for ever.
  std::array<double, 2> corrections_{1, 1};
  int doubts_ = 0;
  // The doubts that it takes to pack again. They multiply whenever that has not paid.
  int patience_ = 1;
};

}  // namespace libpager
