#pragma once

#include <future>

#include "libpager/memory/frame.h"
#include "libpager/paging/step_meter.h"
#include "libpager/plan/follower.h"
#include "libpager/source/source_stack.h"

namespace libpager {

// Knows what one vbar's plan should be made for, and has it made without the pager's lock. That
// lock guards it.
class Planner {
 public:
  // What it plans for must outlive a plan that is being made, and so may outlive the vbar.
  struct Model {
    std::shared_ptr<const Manifest> manifest;
    Layout layout;
  };

  Planner(std::shared_ptr<const Model> model, const Follower& follower, const SourceStack& source,
          bool remaps_ring)
      : model_(std::move(model)), follower_(follower), source_(source), remaps_ring_(remaps_ring) {}

  // Each of these may make the plan stale.
  void Invalidate();
  void NoteNewCycle();
  void SetBytes(Bytes bytes, bool keeps_residents);
  // Of those bytes, for an expert cache.
  void Reserve(Bytes bytes);
  void PlanForGraphs(bool graphs);
  // Whether a plan for graphs may count on packed pages that are yet to be in pinned memory.
  void ExpectPinnedPages(bool expects);
  // From now on a plan may pack the pages that the source has packed.
  void StartPacking(Device& device, bool always_packs);
  void EndStep(uint64_t mapping_calls, Bytes uploaded);

  // This step is no measure of its plan, since pages are still being packed or kept.
  void NoteUnsteady() { is_unsteady_ = true; }
  void NoteDecoderRate(double rate) { packing_->choice.NoteDecoderRate(rate); }
  // Whether it is yet to find out if packing pays.
  bool is_choosing() const { return packing_ && (is_stale_ || packing_->choice.is_choosing()); }

  // The plan's slots do not all find a place, while that much is free in pieces. Returns false if
  // it can give up no more.
  bool DoWithout(Bytes stranded);

  // The plan takes the rows in once they have stood for a step, and only if they matter.
  void SetRows(WeightId weight, uint64_t rows);

  bool keeps_residents() const { return keeps_residents_; }
  bool is_for_graphs() const { return is_for_graphs_; }
  bool is_stale() const { return is_stale_; }
  Bytes bytes() const { return bytes_; }
  uint32_t units() const { return units_.value_or(0); }
  // Null unless it has a choice to make.
  StepMeter* meter() { return packing_ ? &packing_->meter : nullptr; }

  // While it is stale: the task that makes the plan, and then its result.
  Obstacle Start(std::span<const Page> pages, const Plan& present);
  std::optional<Plan> TakePlan();

 private:
  struct Packing {
    Packing(Device& device, bool always_packs)
        : granularity(device.info().granularity), choice(always_packs), meter(device) {}

    Bytes granularity;
    PackingChoice choice;
    StepMeter meter;
    uint64_t planned_version = 0;  // Of the source.
    int unsteady_steps = 0;        // In a row.
    uint64_t mapping_calls = 0;    // At the end of the last step.
    int steps_to_next_look = 0;
  };

  Fills WhoFills() const;
  uint32_t UnitsForCycle(std::span<const Page> pages) const;
  void ReviewPacking(uint64_t mapping_calls, Bytes uploaded);
  void ReviewRows();
  void Revise();
  uint64_t SourceVersion() const {
    return source_.version() + (is_for_graphs_ ? 0 : source_.packed().version());
  }

  const std::shared_ptr<const Model> model_;
  const Follower& follower_;
  const SourceStack& source_;
  const bool remaps_ring_;

  Bytes bytes_ = 0;
  Bytes reserved_ = 0;
  std::optional<uint32_t> units_;
  uint32_t stranded_units_ = 0;
  bool is_for_graphs_ = false;
  bool expects_pinned_pages_ = false;
  bool is_unsteady_ = false;
  std::vector<uint64_t> rows_;
  std::vector<uint64_t> planned_rows_;
  bool rows_changed_ = false;  // In this step.
  bool rows_unreviewed_ = false;
  std::optional<Packing> packing_;

  Cycle cycle_;       // Of the present plan.
  Cycle next_cycle_;  // Of the one that is being made.
  bool is_stale_ = false;
  bool keeps_residents_ = false;  // Only its size has changed, or what can be packed.
  std::shared_future<void> making_;
  std::shared_ptr<std::vector<Plan>> candidates_;  // The raw one first, once `making_` is ready.
};

}  // namespace libpager
