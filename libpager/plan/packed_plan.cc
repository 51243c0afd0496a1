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

// What packing takes beside the packed pages, for uses of up to `widest` units.
struct Geometry {
  Geometry(const Layout& layout, uint32_t widest)
      : widths{layout.has_whole_weights() ? widest / 32 : 0, widest},
        page_units(layout.has_whole_weights() ? widest : 1),
        // Beside the widest use's pages, the decoder has room to run ahead.
        ring_slots(layout.has_whole_weights() ? 2 : widest + std::max(2U, widest / 2)),
        // The link stays busy while the decoder is up to a millisecond late.
        landing_slots(
            std::clamp<Bytes>(DivideUp(80 * kMiB, page_units * layout.unit_bytes()), 2, 5)) {}

  uint32_t ring_units() const { return ring_slots * page_units; }
  uint32_t landing_units() const { return landing_slots * page_units; }

  RingPlanner::Widths widths;  // A tiny page is not worth the turn of a large slot.
  uint32_t page_units;
  uint32_t ring_slots;
  uint32_t landing_slots;  // For pages that stream packed.
};

// Gives the pages of a plan's ring their packed slots.
class PackedPlacer {
 public:
  PackedPlacer(Plan plan, const Layout& layout, const PackedSizes& sizes, const Geometry& geometry)
      : plan_(std::move(plan)), layout_(layout), sizes_(sizes), geometry_(geometry) {
    plan_.packed.resize(layout.page_count());
  }

  // Keeps up to `bytes` on the device, spread so that the link has work all through the step. The
  // first lap of the ring streams, since it alone can cross while the program is between steps.
  Plan Keep(Bytes bytes) && {
    std::vector<PageId> packed;
    double all = 0;
    for (const Fill& fill : plan_.fills) {
      if (!fill.streams() || Size(fill.page) == 0) continue;
      packed.push_back(fill.page);
      all += static_cast<double>(Size(fill.page));
      plan_.streamed_bytes -= layout_.Payload(fill.page);
      plan_.decoded_bytes += layout_.Payload(fill.page);
    }
    double lead = 0;
    for (const PageId page : packed | std::views::take(geometry_.ring_slots)) {
      if (lead + static_cast<double>(Size(page) + bytes) < all)
        lead += static_cast<double>(Size(page));
    }
    std::vector<PageId> streamed;
    double passed = -lead;
    Bytes kept = 0;
    for (const PageId page : packed) {
      passed += static_cast<double>(Size(page));
      if (static_cast<double>(kept + Size(page)) >
          static_cast<double>(bytes) * (passed / (all - lead))) {
        streamed.push_back(page);
      } else {
        kept += Size(page);
        plan_.packed[page] = AddPlace(Size(page));
      }
    }
    Stream(streamed);
    for (PackedBuffer& buffer : plan_.buffers) {
      buffer.bytes = RoundUp(buffer.bytes, sizes_.granularity);
      plan_.slot_bytes.push_back(buffer.bytes);
      plan_.buffer_bytes += buffer.bytes;
      ++plan_.slot_count;
    }
    return std::move(plan_);
  }

 private:
  Bytes Size(PageId page) const { return RoundUp(sizes_.pages[page], kPackedAlignment); }

  PackedPlace AddPlace(Bytes bytes) {
    std::vector<PackedBuffer>& buffers = plan_.buffers;
    const Bytes most =
        std::max<Bytes>(kUnitsPerBuffer, geometry_.page_units) * layout_.unit_bytes();
    if (buffers.empty() || buffers.back().bytes + bytes > most) {
      buffers.emplace_back();
    }
    PackedBuffer& buffer = buffers.back();
    return {static_cast<uint32_t>(buffers.size() - 1), buffer.packed_slots++,
            std::exchange(buffer.bytes, buffer.bytes + bytes), bytes};
  }

  void Stream(std::span<const PageId> pages) {
    const size_t slots = geometry_.landing_slots;
    for (size_t first = 0; first < std::min<size_t>(pages.size(), slots); ++first) {
      Bytes largest = 0;
      for (size_t i = first; i < pages.size(); i += slots)
        largest = std::max(largest, Size(pages[i]));
      const PackedPlace place = AddPlace(largest);
      for (size_t i = first; i < pages.size(); i += slots) {
        plan_.packed[pages[i]] = place;
        // Alone in its packed slot, it is kept after all.
        if (first + slots >= pages.size()) continue;
        plan_.streamed_bytes += plan_.packed[pages[i]].streamed_bytes = sizes_.pages[pages[i]];
      }
    }
  }

  Plan plan_;
  const Layout& layout_;
  const PackedSizes& sizes_;
  const Geometry& geometry_;
};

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
    return planner_.units_used() - units_ + geometry.ring_units() + geometry.landing_units();
  }
  uint32_t Enough(const Geometry& geometry) const {
    const double units = std::ceil((Fewest(geometry) - geometry.landing_units()) / saving_);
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
      if (geometry.ring_units() + geometry.landing_units() > units_) break;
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
    const auto [widths, page_units, ring_slots, landing_slots] = *geometry_;
    const auto selection = planner_.Spread(cycling, widths.widest / page_units, widths);
    if (!selection) return {};
    for (const auto laps : {RingPlanner::Laps::kEven, RingPlanner::Laps::kFull}) {
      const Plan raw = WithSizes(planner_.Assemble(*selection, ring_slots, laps), layout_);
      const auto clashes = [](const Fill& fill) { return fill.after >= fill.first_use; };
      if (std::ranges::none_of(raw.fills, clashes)) return PlacePacked(raw);
    }
    return {};
  }

  std::optional<Plan> PlacePacked(const Plan& raw) const {
    const Bytes room = Less(units_ * layout_.unit_bytes(), raw.resident_bytes + raw.ring_bytes);
    for (Bytes kept = room;;) {
      Plan plan = PackedPlacer(raw, layout_, sizes_, *geometry_).Keep(kept);
      if (plan.buffer_bytes <= room)
        return plan.buffers.empty() ? std::nullopt : std::optional(std::move(plan));
      if (kept == 0) return {};
      kept = Less(kept, plan.buffer_bytes - room);
    }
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

}  // namespace libpager
