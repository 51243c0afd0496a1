#include "libpager/paging/planner.h"

#include "libpager/plan/packed_plan.h"
#include "libpager/plan/whole_weights.h"

namespace libpager {
namespace {

// Timing a step costs it two events for each pin.
constexpr int kStepsPerLook = 16;
// Pages that were packed on the device cross raw again after each new plan or switch of models.
constexpr int kMostUnsteadySteps = 4;

bool IsRegistering(const SourceStack& source) {
  return std::ranges::any_of(source.origins().windows().all(),
                             [](const std::shared_ptr<Window>& window) {
                               return window->state == Window::State::kPending;
                             });
}

}  // namespace

void Planner::Invalidate() {
  is_stale_ = units_.has_value();
  keeps_residents_ = false;
  stranded_units_ = 0;
  making_ = {};
}

// The first pass has shown the rows too, which would else take one more plan.
void Planner::NoteNewCycle() {
  if (planned_rows_.empty()) planned_rows_ = rows_;
  Invalidate();
}

void Planner::SetBytes(Bytes bytes, bool keeps_residents) {
  bytes_ = bytes;
  const uint32_t units = model_->layout.UnitsIn(Less(bytes, reserved_));
  if (std::exchange(units_, units) == units) return;
  const bool is_only_cause = !is_stale_ || keeps_residents_;
  Invalidate();
  keeps_residents_ = keeps_residents && is_only_cause;
}

void Planner::Reserve(Bytes bytes) {
  reserved_ = bytes;
  if (units_) SetBytes(bytes_, /*keeps_residents=*/true);
}

// Each try gives up more than the last, so that there are few.
bool Planner::DoWithout(Bytes stranded) {
  const Layout& layout = model_->layout;
  const uint32_t most = Less(units(), DivideUp(layout.minimum_budget(), layout.unit_bytes()));
  const uint32_t before = stranded_units_;
  if (before == most) return false;
  Invalidate();
  keeps_residents_ = true;
  stranded_units_ = std::clamp(layout.UnitsIn(stranded), std::min(before * 3 / 2 + 1, most), most);
  return true;
}

void Planner::PlanForGraphs(bool graphs) {
  if (std::exchange(is_for_graphs_, graphs) == graphs) return;
  if (graphs) planned_rows_ = rows_;
  Invalidate();
}

void Planner::ExpectPinnedPages(bool expects) {
  if (std::exchange(expects_pinned_pages_, expects) != expects && packing_) Revise();
}

void Planner::StartPacking(Device& device, bool always_packs) {
  if (!packing_) packing_.emplace(device, always_packs);
  Revise();
}

void Planner::Revise() {
  const bool is_only_cause = !is_stale_ || keeps_residents_;
  const uint32_t stranded_units = stranded_units_;
  Invalidate();
  keeps_residents_ = is_only_cause;
  stranded_units_ = stranded_units;
}

void Planner::SetRows(WeightId weight, uint64_t rows) {
  rows_.resize(model_->manifest->weights().size());
  rows_changed_ |= std::exchange(rows_[weight], rows) != rows;
}

void Planner::EndStep(uint64_t mapping_calls, Bytes uploaded) {
  if (packing_) ReviewPacking(mapping_calls, uploaded);
  is_unsteady_ = false;
  ReviewRows();
}

void Planner::ReviewPacking(uint64_t mapping_calls, Bytes uploaded) {
  auto& [granularity, choice, meter, planned_version, unsteady_steps, earlier_calls,
         steps_to_next_look] = *packing_;
  const bool was_steady = std::exchange(earlier_calls, mapping_calls) == mapping_calls;
  // An edited weight is loaded whole if any of its pages has no copy in RAM.
  const bool has_paid =
      !choice.is_packed() || (was_steady && uploaded <= choice.raw_plan().streamed_bytes);
  unsteady_steps = has_paid ? 0 : unsteady_steps + 1;
  if (unsteady_steps > kMostUnsteadySteps && !is_for_graphs_ && choice.Retreat())
    return Invalidate();
  if (is_stale_) return;
  if (planned_version != SourceVersion()) return Invalidate();
  if (!choice.wants_observations() || is_for_graphs_) return;

  if (meter.is_busy() && (!was_steady || is_unsteady_ || IsRegistering(source_))) meter.Cancel();
  if (const std::optional<MeasuredStep> step = meter.EndStep()) {
    if (choice.Observe(*step)) return Invalidate();
    steps_to_next_look = choice.is_in_doubt() ? 0 : kStepsPerLook;
  }
  steps_to_next_look = rows_changed_ ? 0 : std::max(steps_to_next_look - 1, 0);
  if (steps_to_next_look == 0 && !meter.is_busy()) meter.Start();
}

void Planner::ReviewRows() {
  // Our steps need not begin where the caller's do, so some rows may still be of another batch.
  rows_unreviewed_ |= rows_changed_;
  if (std::exchange(rows_changed_, false) || !std::exchange(rows_unreviewed_, false)) return;
  if (!NeedsNewPlan(*model_->manifest, follower_.cycle(), planned_rows_, rows_)) return;
  planned_rows_ = rows_;
  Invalidate();
}

Fills Planner::WhoFills() const {
  if (remaps_ring_ || source_.origins().MostlyStaged()) return Fills::kByHost;
  return is_for_graphs_ ? Fills::kInGraph : Fills::kDirect;
}

// Pages that a lease holds outside the cycle keep their frames, so the plan cannot have those.
uint32_t Planner::UnitsForCycle(std::span<const Page> pages) const {
  std::vector<bool> in_cycle(pages.size());
  for (const Use& use : follower_.cycle()) {
    const PageRange range = model_->layout.Pages(use.weight);
    std::fill(in_cycle.begin() + range.begin, in_cycle.begin() + range.end, true);
  }
  uint32_t left = units() - stranded_units_;
  for (const Page& page : pages) {
    if (page.pins > 0 && !in_cycle[page.id]) left -= std::min(left, model_->layout.Units(page.id));
  }
  return left;
}

Obstacle Planner::Start(std::span<const Page> pages, const Plan& present) {
  if (making_.valid()) return {.work = [making = making_] { making.wait(); }};
  std::vector<PageId> shared;
  std::optional<PackedSizes> sizes;
  if (packing_) {
    sizes = {{}, packing_->granularity};
    packing_->planned_version = SourceVersion();
  }
  for (const Page& page : pages) {
    if (page.held && page.is_shared()) shared.push_back(page.id);
    const bool is_expected = expects_pinned_pages_ && !source_.overlays().TouchesPage(page.id);
    const bool may_decode = !is_for_graphs_ || is_expected || source_.MayDecodeInGraph(page.id);
    if (sizes) sizes->pages.push_back(may_decode ? source_.packed().RoomFor(page.id) : 0);
  }
  std::vector<PageId> resident;
  for (const Page& page : pages) {
    if (keeps_residents_ && page.held && page.slot != kNoSlot && page.slot >= present.ring_slots)
      resident.push_back(page.id);
  }
  std::ranges::sort(resident, std::greater(), [&](PageId id) { return pages[id].slot; });
  std::vector<bool> is_edited(model_->manifest->weights().size());
  for (const RepeatableEdits::Ptr& edit : source_.edits().All())
    is_edited[model_->manifest->tensors()[edit->tensors.front()].weight] = true;
  const bool may_refit = !present.buffers.empty() && shared.empty() && cycle_ == follower_.cycle();
  next_cycle_ = follower_.cycle();
  candidates_ = std::make_shared<std::vector<Plan>>();
  auto make = [plans = candidates_, model = model_, cycle = follower_.cycle(),
               units = UnitsForCycle(pages), fills = WhoFills(), rows = planned_rows_,
               shared = std::move(shared), resident = std::move(resident),
               is_edited = std::move(is_edited), sizes = std::move(sizes),
               present = may_refit ? present : Plan()] {
    const auto& [manifest, layout] = *model;
    plans->push_back(MakePlan(*manifest, layout, cycle, units, fills, rows, shared, resident));
    if (auto kept = GatherResidents(plans->front(), layout, cycle, is_edited); !kept.empty()) {
      kept.insert(kept.end(), shared.begin(), shared.end());
      std::ranges::sort(kept);
      kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
      plans->front() = MakePlan(*manifest, layout, cycle, units, fills, rows, kept);
    }
    if (!sizes) return;
    for (Plan& packed : MakePackedPlans(*manifest, layout, cycle, units, *sizes, rows, shared)) {
      if (IsWorthOffering(packed, plans->front())) plans->push_back(std::move(packed));
    }
    PreferRefitted(std::span(*plans).subspan(1), present, layout, units, *sizes);
  };
  making_ = std::async(std::launch::deferred, std::move(make));
  return Start(pages, present);
}

std::optional<Plan> Planner::TakePlan() {
  if (!making_.valid() || making_.wait_for(Seconds(0)) != std::future_status::ready) return {};
  std::exchange(making_, {}).get();
  std::vector<Plan> plans = std::move(*candidates_);
  is_stale_ = false;
  cycle_ = std::move(next_cycle_);
  if (!packing_) return std::move(plans.front());
  packing_->meter.Cancel();
  packing_->steps_to_next_look = 0;
  PackingChoice& choice = packing_->choice;
  choice.PreferPacking(!source_.edits().empty() && !source_.origins().bypasses_cache());
  // A graph is not timed, and cannot choose again.
  if (is_for_graphs_ && AreFew(planned_rows_)) choice.DoWithoutObservations();
  choice.Choose(std::move(plans), model_->layout,
                ComputeShares(*model_->manifest, follower_.cycle(), planned_rows_));
  return choice.plan();
}

}  // namespace libpager
