#include "libpager/plan/packed_plan.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "libpager/plan/ring.h"
#include "libpager/plan/timeline.h"

namespace libpager {
namespace {

// Each packed buffer is rounded up to the device's granularity, and is given up whole.
constexpr Bytes kUnitsPerBuffer = 16;
constexpr Bytes kPackedAlignment = 256;
// The budget can fall by this part of what is kept, and the rest stay in place.
constexpr size_t kKeptPerSpare = 8;
constexpr Bytes kUnitsPerSpare = 4;
constexpr Bytes kGranulesPerSpare = 64;

// The link stays busy while the decoder is up to a millisecond late.
uint32_t LandingSlots(Bytes widest_slot) {
  return std::clamp<Bytes>(DivideUp(80 * kMiB, widest_slot), 2, 5);
}

// What packing takes beside the packed pages, for uses of up to `widest` units.
struct Geometry {
  Geometry(const Layout& layout, uint32_t widest)
      : widths{layout.has_whole_weights() ? widest / 32 : 0, widest},
        page_units(layout.has_whole_weights() ? widest : 1),
        // Beside the widest use's pages, the decoder has room to run ahead.
        ring_slots(layout.has_whole_weights() ? 2 : widest + std::max(2U, widest / 2)),
        landing_units(page_units * LandingSlots(page_units * layout.unit_bytes())) {}

  uint32_t ring_units() const { return ring_slots * page_units; }

  RingPlanner::Widths widths;  // A tiny page is not worth the turn of a large slot.
  uint32_t page_units;
  uint32_t ring_slots;
  uint32_t landing_units;  // For pages that stream packed.
};

// Gives packed slots to those pages of a plan's ring that have none.
class PackedPlacer {
 public:
  PackedPlacer(Plan plan, const Layout& layout, const PackedSizes& sizes)
      : plan_(std::move(plan)), layout_(layout), sizes_(sizes) {
    plan_.packed.resize(layout.page_count());
  }

  // Keeps up to `bytes` more on the device.
  Plan Keep(Bytes bytes) && {
    const auto [kept, streamed] = Divide(bytes);
    const bool has_bulk = !plan_.buffers.empty();
    const bool has_spares = Size(kept) >= kKeptPerSpare * SpareBytes();
    std::vector<PageId> spare;
    for (size_t i = 0; i < kept.size(); ++i) {
      if (has_bulk || (has_spares && i % kKeptPerSpare == 0)) {
        spare.push_back(kept[i]);
      } else {
        AddToBulk(kept[i]);
      }
    }
    AddSpares(spare);
    Stream(streamed);
    AddUp();
    return std::move(plan_);
  }

 private:
  struct Division {
    std::vector<PageId> kept;
    std::vector<PageId> streamed;
  };

  Bytes Size(PageId page) const { return RoundUp(sizes_.pages[page], kPackedAlignment); }

  Bytes Size(std::span<const PageId> pages) const {
    Bytes bytes = 0;
    for (const PageId page : pages) bytes += Size(page);
    return bytes;
  }

  Bytes WidestSlot() const {
    return std::ranges::max(plan_.slot_bytes | std::views::take(plan_.ring_slots));
  }

  Bytes SpareBytes() const {
    return std::max({kUnitsPerSpare * layout_.unit_bytes(), kGranulesPerSpare * sizes_.granularity,
                     WidestSlot()});
  }

  // So that the link has work all through the step. The first lap of the ring streams, since it
  // alone can cross while the program is between steps.
  Division Divide(Bytes bytes) const {
    std::vector<PageId> pages;
    for (const Fill& fill : plan_.fills) {
      if (fill.streams() && Size(fill.page) > 0 && !IsKeptPacked(plan_, fill.page))
        pages.push_back(fill.page);
    }
    const auto all = static_cast<double>(Size(pages));
    double lead = 0;
    for (const PageId page : pages | std::views::take(plan_.ring_slots)) {
      if (lead + static_cast<double>(Size(page) + bytes) < all)
        lead += static_cast<double>(Size(page));
    }
    Division division;
    double passed = -lead;
    Bytes kept = 0;
    for (const PageId page : pages) {
      passed += static_cast<double>(Size(page));
      const bool is_kept = static_cast<double>(kept + Size(page)) <=
                           static_cast<double>(bytes) * (passed / (all - lead));
      kept += is_kept ? Size(page) : 0;
      (is_kept ? division.kept : division.streamed).push_back(page);
    }
    return division;
  }

  PackedPlace AddPlace(size_t buffer, Bytes bytes) {
    PackedBuffer& to = plan_.buffers[buffer];
    to.packed_slots.push_back(bytes);
    return {static_cast<uint32_t>(buffer), static_cast<uint32_t>(to.packed_slots.size() - 1),
            std::exchange(to.bytes, to.bytes + bytes), bytes};
  }

  // Neighbours share a buffer, so that its room can come from the pages that were packed before.
  void AddToBulk(PageId page) {
    const Bytes most = std::max(kUnitsPerBuffer * layout_.unit_bytes(), WidestSlot());
    if (plan_.buffers.empty() || plan_.buffers.back().bytes + Size(page) > most)
      plan_.buffers.emplace_back();
    plan_.packed[page] = AddPlace(plan_.buffers.size() - 1, Size(page));
  }

  void AddSpares(std::span<const PageId> pages) {
    const size_t first = plan_.buffers.size();
    const size_t count = DivideUp(Size(pages), SpareBytes());
    plan_.buffers.resize(first + count, {PackedBuffer::Kind::kSpare});
    for (size_t i = 0; i < pages.size(); ++i)
      plan_.packed[pages[i]] = AddPlace(first + i % count, Size(pages[i]));
  }

  void Stream(std::span<const PageId> pages) {
    if (pages.empty()) return;
    plan_.buffers.push_back({PackedBuffer::Kind::kLanding});
    const size_t slots = LandingSlots(WidestSlot());
    for (size_t first = 0; first < std::min(pages.size(), slots); ++first) {
      Bytes largest = 0;
      for (size_t i = first; i < pages.size(); i += slots)
        largest = std::max(largest, Size(pages[i]));
      const PackedPlace place = AddPlace(plan_.buffers.size() - 1, largest);
      for (size_t i = first; i < pages.size(); i += slots) {
        plan_.packed[pages[i]] = place;
        // Alone in its packed slot, it is kept after all.
        if (first + slots < pages.size())
          plan_.packed[pages[i]].streamed_bytes = sizes_.pages[pages[i]];
      }
    }
  }

  void AddUp() {
    plan_.streamed_bytes = plan_.decoded_bytes = plan_.buffer_bytes = 0;
    for (const Fill& fill : plan_.fills) {
      if (!fill.streams()) continue;
      const bool is_packed = Size(fill.page) > 0;
      (is_packed ? plan_.decoded_bytes : plan_.streamed_bytes) += layout_.Payload(fill.page);
      plan_.streamed_bytes += plan_.packed[fill.page].streamed_bytes;
    }
    for (PackedBuffer& buffer : plan_.buffers) {
      buffer.bytes = RoundUp(buffer.bytes, sizes_.granularity);
      plan_.slot_bytes.push_back(buffer.bytes);
      plan_.buffer_bytes += buffer.bytes;
      ++plan_.slot_count;
    }
  }

  Plan plan_;
  const Layout& layout_;
  const PackedSizes& sizes_;
};

// Fills what the plan leaves of `units`. Its buffers, if it has any, have no slots yet.
std::optional<Plan> PlacePacked(const Plan& begun, const Layout& layout, uint32_t units,
                                const PackedSizes& sizes) {
  const Bytes room = Less(units * layout.unit_bytes(), begun.resident_bytes + begun.ring_bytes);
  Bytes kept = room;
  for (const PackedBuffer& buffer : begun.buffers) kept = Less(kept, buffer.bytes);
  for (;;) {
    Plan plan = PackedPlacer(begun, layout, sizes).Keep(kept);
    if (plan.buffer_bytes <= room)
      return plan.buffers.empty() ? std::nullopt : std::optional(std::move(plan));
    if (kept == 0) return {};
    kept = Less(kept, plan.buffer_bytes - room);
  }
}

// The same ring and residents, and as many of the same buffers as fit. Nothing if that takes more
// than the spare ones, or a page has outgrown its place.
std::optional<Plan> Refit(Plan plan, const Layout& layout, uint32_t units,
                          const PackedSizes& sizes) {
  plan.slot_count = plan.SlotOfBuffer(0);
  plan.slot_bytes.resize(plan.slot_count);
  if (plan.buffers.back().kind == PackedBuffer::Kind::kLanding) plan.buffers.pop_back();
  for (;; plan.buffers.pop_back()) {
    for (PageId page = 0; page < plan.packed.size(); ++page) {
      PackedPlace& place = plan.packed[page];
      if (place.buffer >= plan.buffers.size()) {
        place = {};
      } else if (sizes.pages[page] == 0 || sizes.pages[page] > place.bytes) {
        return {};
      }
    }
    if (std::optional<Plan> refitted = PlacePacked(plan, layout, units, sizes)) return refitted;
    if (plan.buffers.empty() || plan.buffers.back().kind != PackedBuffer::Kind::kSpare) return {};
  }
}

class PackedSearch {
 public:
  PackedSearch(const Layout& layout, const RingPlanner& planner, uint32_t units,
               const PackedSizes& sizes)
      : layout_(layout), planner_(planner), units_(units), sizes_(sizes) {
    double packed = 0;
    double raw = 0;
    for (PageId page = 0; page < layout.page_count(); ++page) {
      if (!planner.all_but_kept()[page]) continue;
      packed += static_cast<double>(sizes.pages[page] > 0 ? sizes.pages[page] : layout.Size(page));
      raw += static_cast<double>(layout.Size(page));
    }
    saving_ = raw == 0 ? 0 : 1 - packed / raw;
  }

  std::vector<Plan> Plans() {
    std::vector<Plan> plans;
    if (saving_ <= 0 || !ChooseGeometry()) return plans;
    const auto add = [&](uint32_t cycling) {
      std::optional<Plan> plan = Build(cycling);
      if (plan && (plans.empty() || plan->streamed_bytes < plans.back().streamed_bytes)) {
        plans.push_back(std::move(*plan));
      }
    };
    const uint32_t fewest = Fewest(*geometry_);
    const uint32_t most = Most(*geometry_);
    uint32_t enough = std::min(most, Enough(*geometry_));
    for (const uint32_t quarters : {0, 1, 2, 4}) add(fewest + (enough - fewest) * quarters / 4);
    // Pages differ in how they shrink, and packed buffers are rounded up.
    for (uint32_t more = geometry_->page_units;
         enough < most && !plans.empty() && plans.back().streamed_bytes > 0; more *= 2) {
      enough = std::min(most, enough + more);
      std::optional<Plan> plan = Build(enough);
      if (plan && plan->streamed_bytes < plans.back().streamed_bytes)
        plans.back() = std::move(*plan);
    }
    return plans;
  }

 private:
  // How many units must go through the ring to make room for it, and for none to stream.
  uint32_t Fewest(const Geometry& geometry) const {
    return planner_.units_used() - units_ + geometry.ring_units() + geometry.landing_units;
  }
  uint32_t Enough(const Geometry& geometry) const {
    const double units = std::ceil((Fewest(geometry) - geometry.landing_units) / saving_);
    return std::max(Fewest(geometry),
                    static_cast<uint32_t>(std::min<double>(planner_.units_used(), units)));
  }
  uint32_t Most(const Geometry& geometry) const {
    return planner_.MostUnits(geometry.widths.widest / geometry.page_units, geometry.widths);
  }

  // Wider uses stay raw and resident, since a ring for them would cost more than they save.
  bool ChooseGeometry() {
    double least_streamed = std::numeric_limits<double>::infinity();
    for (uint32_t widest = 1;; widest += 1 + widest / 8) {
      const Geometry geometry(layout_, std::min(widest, planner_.widest_use()));
      if (geometry.ring_units() + geometry.landing_units > units_) break;
      const uint32_t most = Most(geometry);
      const double streamed = Fewest(geometry) - saving_ * most;
      if (most >= Fewest(geometry) && streamed < least_streamed) {
        least_streamed = streamed;
        geometry_ = geometry;
      }
      if (least_streamed <= 0 || widest >= planner_.widest_use()) break;
    }
    return geometry_.has_value();
  }

  std::optional<Plan> Build(uint32_t cycling) const {
    const auto [widths, page_units, ring_slots, landing_units] = *geometry_;
    const auto selection = planner_.Spread(cycling, widths.widest / page_units, widths);
    if (!selection) return {};
    for (const auto laps : {RingPlanner::Laps::kEven, RingPlanner::Laps::kFull}) {
      const Plan raw = WithSizes(planner_.Assemble(*selection, ring_slots, laps), layout_);
      const auto clashes = [](const Fill& fill) { return fill.after >= fill.first_use; };
      if (std::ranges::none_of(raw.fills, clashes))
        return PlacePacked(raw, layout_, units_, sizes_);
    }
    return {};
  }

  const Layout& layout_;
  const RingPlanner& planner_;
  const uint32_t units_;
  const PackedSizes& sizes_;
  double saving_ = 0;  // As a part of the raw bytes.
  std::optional<Geometry> geometry_;
};

}  // namespace

std::vector<Plan> MakePackedPlans(const Manifest& manifest, const Layout& layout,
                                  const Cycle& cycle, uint32_t units, const PackedSizes& sizes,
                                  Rows rows, std::span<const PageId> kept) {
  const std::vector<double> starts = StartsOf(ComputeShares(manifest, cycle, rows));
  // A page that cannot be packed is best kept raw, if there is room for all of those.
  std::vector<PageId> with_raw(kept.begin(), kept.end());
  for (PageId page = 0; page < layout.page_count(); ++page) {
    if (sizes.pages[page] == 0 && !std::ranges::binary_search(kept, page)) with_raw.push_back(page);
  }
  for (const std::span<const PageId> resident : {std::span<const PageId>(with_raw), kept}) {
    const RingPlanner planner(layout, cycle, starts, units, resident);
    if (planner.units_used() <= units || units < planner.widest_use()) break;
    std::vector<Plan> plans = PackedSearch(layout, planner, units, sizes).Plans();
    if (!plans.empty()) return plans;
  }
  return {};
}

bool IsRefitOf(const Plan& plan, const Plan& earlier) {
  const auto bulk = std::views::filter(
      [](const PackedBuffer& buffer) { return buffer.kind == PackedBuffer::Kind::kBulk; });
  return plan.slots == earlier.slots && plan.buffers.empty() == earlier.buffers.empty() &&
         std::ranges::equal(plan.buffers | bulk, earlier.buffers | bulk);
}

void PreferRefitted(std::span<Plan> plans, const Plan& present, const Layout& layout,
                    uint32_t units, const PackedSizes& sizes) {
  if (plans.empty() || present.buffers.empty()) return;
  std::optional<Plan> refitted = Refit(present, layout, units, sizes);
  if (!refitted) return;
  Plan& nearest = *std::ranges::min_element(plans, {}, [&](const Plan& plan) {
    return std::max(plan.decoded_bytes, refitted->decoded_bytes) -
           std::min(plan.decoded_bytes, refitted->decoded_bytes);
  });
  if (refitted->streamed_bytes <= nearest.streamed_bytes * 33 / 32 &&
      refitted->decoded_bytes <= nearest.decoded_bytes * 9 / 8)
    nearest = std::move(*refitted);
}

}  // namespace libpager
