#include "libpager/plan/ring.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace libpager {
namespace {

// Blocks use their weights in another order than they declare them, so a page that two weights
// share is needed again a few pages later. Unless it may wait in the ring, it can never stream.
constexpr size_t kLongestWait = 4;
constexpr size_t kSpareUnitsToWait = 4 * kLongestWait;

}  // namespace

RingPlanner::RingPlanner(const Layout& layout, const Cycle& cycle, std::span<const double> starts,
                         uint32_t units, std::span<const PageId> kept)
    : layout_(layout),
      starts_(starts),
      visit_counts_(layout.page_count()),
      may_stream_(layout.page_count(), true) {
  std::vector<size_t> latest_visits(layout.page_count());
  const bool has_room =
      units >= layout.UnitsIn(layout.minimum_budget()) + kept.size() + kSpareUnitsToWait;
  const size_t longest_wait = has_room && !layout.has_whole_weights() ? kLongestWait : 0;
  const auto count = static_cast<int32_t>(cycle.size());
  for (int32_t use = 0, first = 0; use < count; ++use) {
    if (!cycle[use].joins_previous) first = use;
    const auto last =
        static_cast<int32_t>(std::min<int64_t>(int64_t{use} + cycle[use].held_over, count - 1));
    const PageRange pages = layout.Pages(cycle[use].weight);
    widest_use_ = std::max(widest_use_, layout.Units(pages));
    for (PageId page = pages.begin; page < pages.end; ++page) {
      if (visit_counts_[page] > 0 && (visits_[latest_visits[page]].last_use + 1 >= first ||
                                      visits_.size() - latest_visits[page] <= longest_wait)) {
        int32_t& last_use = visits_[latest_visits[page]].last_use;
        last_use = std::max(last_use, last);
        continue;
      }
      if (visit_counts_[page]++ == 0) units_used_ += layout.Units(page);
      latest_visits[page] = visits_.size();
      visits_.push_back({page, first, last, layout.Units(pages)});
    }
  }
  for (const PageId page : kept) {
    may_stream_[page] = false;
    if (visit_counts_[page] > 0) kept_units_ += layout.Units(page);
  }
}

// Walks the step with no stall allowed, and takes each page that a free frame and a link of this
// speed can deliver in time. Only the second of two steps counts: it starts as a steady one does.
RingPlanner::Delivery RingPlanner::Deliverable(double unit_time, uint32_t ring,
                                               Widths widths) const {
  Delivery delivery;
  std::vector<double> frames_free(ring);
  double link_free = 0;
  uint32_t frame = 0;
  for (const double step : {0.0, starts_.back()}) {
    delivery.pages.clear();
    delivery.units = 0;
    for (const Visit& visit : visits_) {
      if (visit.width < widths.narrowest || visit.width > widths.widest || !may_stream_[visit.page])
        continue;
      if (visit_counts_[visit.page] > 1) continue;  // It would cross the link several times.
      const uint32_t units = layout_.Units(visit.page);
      const double arrival = std::max(link_free, frames_free[frame]) + units * unit_time;
      if (arrival > step + starts_[visit.first_use]) continue;
      link_free = arrival;
      frames_free[frame] = step + starts_[visit.last_use + 1];
      if (++frame == ring) frame = 0;
      delivery.pages.push_back(visit.page);
      delivery.units += units;
    }
  }
  return delivery;
}

std::optional<RingPlanner::Selection> RingPlanner::Spread(uint32_t units, uint32_t ring,
                                                          Widths widths) const {
  // The slowest link that still delivers enough pages gives the evenest spread.
  Delivery delivery = Deliverable(0, ring, widths);
  if (delivery.units < units) return {};
  double fast = 0;
  double slow = 1.25 / units;
  for (int round = 0; round < 12 && delivery.units > units; ++round) {
    const double middle = (fast + slow) / 2;
    Delivery fewer = Deliverable(middle, ring, widths);
    (fewer.units >= units ? fast : slow) = middle;
    if (fewer.units >= units) delivery = std::move(fewer);
  }
  Selection streamed(layout_.page_count());
  uint64_t passed = 0;
  uint64_t taken = 0;
  for (const PageId page : delivery.pages) {
    passed += layout_.Units(page);
    if (taken * delivery.units >= passed * units) continue;
    streamed[page] = true;
    taken += layout_.Units(page);
  }
  return streamed;
}

Plan RingPlanner::Assemble(const Selection& streamed, uint32_t ring, Laps laps) const {
  Plan plan{.slots = std::vector(layout_.page_count(), kNoSlot)};
  const auto count = static_cast<size_t>(
      std::ranges::count_if(visits_, [&](const Visit& visit) { return streamed[visit.page]; }));
  size_t laps_left = count == 0 ? 0 : DivideUp(count, ring);
  size_t pages_left = count;
  size_t lap_length = 0;
  SlotId slot = 0;
  // A page that is visited again has its slot already, which the others of that use pass over.
  std::vector<int32_t> revisited_until(ring, -1);
  for (size_t next = 0, noted = 0; next < visits_.size(); ++next) {
    const Visit& visit = visits_[next];
    for (; noted < visits_.size() && visits_[noted].first_use <= visit.first_use; ++noted) {
      if (const SlotId its = plan.slots[visits_[noted].page]; its != kNoSlot)
        revisited_until[its] = visits_[noted].last_use;
    }
    if (!streamed[visit.page] || plan.slots[visit.page] != kNoSlot) continue;
    for (uint32_t passed = 0;; ++passed, ++slot) {
      if (slot == lap_length) {
        const bool is_even = laps == Laps::kEven && laps_left > 0;
        lap_length = is_even ? std::min<size_t>(ring, DivideUp(pages_left, laps_left--)) : ring;
        slot = 0;
      }
      if (revisited_until[slot] < visit.first_use || passed == ring) break;
    }
    plan.slots[visit.page] = slot++;
    plan.ring_slots = std::max(plan.ring_slots, slot);
    --pages_left;
  }
  AssignResidentSlots(plan);
  ListFills(plan);
  return plan;
}

// Numbered so that what stays of a model that gives way is spread out, with outsized weights last
// to go: the step that brings it back can then overlap its copies with compute.
void RingPlanner::AssignResidentSlots(Plan& plan) const {
  std::vector<std::pair<double, PageId>> ranked;
  for (const Visit& visit : visits_) {
    if (plan.slots[visit.page] != kNoSlot) continue;
    plan.slots[visit.page] = 0;
    const double scattered = visit.page * std::numbers::phi;
    const bool outsized = visit.width > units_used_ / 32;
    ranked.emplace_back(scattered - std::floor(scattered) + (outsized ? 1 : 0), visit.page);
  }
  std::ranges::sort(ranked);
  plan.slot_count = plan.ring_slots;
  for (const auto& [rank, page] : ranked) plan.slots[page] = plan.slot_count++;
}

void RingPlanner::ListFills(Plan& plan) const {
  // Each slot starts the step as the step before left it.
  std::vector<std::pair<PageId, int32_t>> occupants(plan.slot_count);
  const auto uses = static_cast<int32_t>(starts_.size() - 1);
  for (const Visit& visit : visits_) {
    occupants[plan.slots[visit.page]] = {visit.page, visit.last_use - uses};
  }
  plan.fills.reserve(visits_.size());
  for (const Visit& visit : visits_) {
    auto& [occupant, last_use] = occupants[plan.slots[visit.page]];
    const bool streams = occupant != visit.page;
    plan.fills.push_back(
        {visit.page, visit.first_use, visit.last_use, streams ? last_use : Fill::kAnyTime});
    if (streams) plan.streamed_bytes += layout_.Payload(visit.page);
    occupant = visit.page;
    last_use = visit.last_use;
  }
}

}  // namespace libpager
