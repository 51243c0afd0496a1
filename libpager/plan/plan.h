#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "libpager/plan/cycle.h"
#include "libpager/plan/layout.h"

namespace libpager {

// A place for one frame. A resident page has a slot to itself; streamed pages share the ring's.
using SlotId = uint32_t;
inline constexpr SlotId kNoSlot = std::numeric_limits<SlotId>::max();

// One page that must be in its slot for a run of uses. Uses are numbered by their place in the
// cycle, and those of the step before are negative.
struct Fill {
  static constexpr int32_t kAnyTime = std::numeric_limits<int32_t>::min();

  PageId page;
  int32_t first_use;
  int32_t last_use;
  int32_t after = kAnyTime;  // The last use of the page that it replaces, if there is one.

  bool streams() const { return after != kAnyTime; }
};

// Where a page's packed bytes lie on the device. A page that is kept packed has a packed slot to
// itself. Those that stream packed take turns in a few.
struct PackedPlace {
  static constexpr uint32_t kNoBuffer = std::numeric_limits<uint32_t>::max();

  uint32_t buffer = kNoBuffer;  // Of a page that stays raw.
  uint32_t index = 0;           // Among that packed buffer's packed slots.
  Bytes offset = 0;
  Bytes bytes = 0;
  Bytes streamed_bytes = 0;  // In a steady step. None if it is kept.

  bool operator==(const PackedPlace&) const = default;
};

// One piece of device memory for packed slots.
struct PackedBuffer {
  // A spare one's pages are spread through the step, so that a plan can do without it.
  enum class Kind { kBulk, kSpare, kLanding };

  Kind kind = Kind::kBulk;
  Bytes bytes = 0;
  std::vector<Bytes> packed_slots;  // Their sizes.

  bool operator==(const PackedBuffer&) const = default;
};

struct Plan {
  std::vector<SlotId> slots;  // Of each page. kNoSlot for one that the cycle does not use.
  uint32_t slot_count = 0;
  uint32_t ring_slots = 0;   // They are the lowest.
  std::vector<Fill> fills;   // By first use.
  Bytes streamed_bytes = 0;  // In a steady step.
  double slowness = 1;       // Of a raw plan: its expected step over the floor.

  std::vector<Bytes> slot_bytes;  // Of each slot: the size of its largest page.
  Bytes resident_bytes = 0;
  Bytes ring_bytes = 0;

  // In a packed plan, pages are decoded into the ring. The packed buffers have the highest slots.
  std::vector<PackedPlace> packed;  // Of each page, or none.
  std::vector<PackedBuffer> buffers;
  Bytes buffer_bytes = 0;
  Bytes decoded_bytes = 0;  // In a steady step.

  SlotId SlotOfBuffer(size_t buffer) const { return slot_count - buffers.size() + buffer; }
  // From 1, in the order in which slots are given up: the spare buffers from the last, and then the
  // others from the lowest.
  uint32_t RankOf(SlotId slot) const {
    const SlotId first = SlotOfBuffer(0);
    const bool is_spare = slot >= first && buffers[slot - first].kind == PackedBuffer::Kind::kSpare;
    return is_spare ? slot_count - slot : slot_count + slot + 1;
  }
};

// Fills in the sizes of the slots of its pages.
Plan WithSizes(Plan plan, const Layout& layout);

// Who starts each copy: the device itself, a thread once it has read or mapped, or a graph.
enum class Fills { kDirect, kByHost, kInGraph };

// For each weight, how many rows of activations it is applied to. Empty if that is alike for all.
using Rows = std::span<const uint64_t>;
// Known to be so few that compute is light.
bool AreFew(Rows rows);

// Divides `units` of memory between resident pages and a ring, so that a step is near its floor
// whether the link or compute limits it. The plan has no slots if there is no cycle, or too little
// room for it. The pages of `kept` stay resident if there is such a plan. So do those
// of `resident`, from the first, as far as they fit and it costs next to nothing.
Plan MakePlan(const Manifest& manifest, const Layout& layout, const Cycle& cycle, uint32_t units,
              Fills fills, Rows rows = {}, std::span<const PageId> kept = {},
              std::span<const PageId> resident = {});

// What the pager does without a plan: each use waits for its own pages, and nothing overlaps.
Plan OnDemand(const Layout& layout, const Cycle& cycle);

// Each use's share of a step's compute, taken to go by its bytes times its rows.
std::vector<double> ComputeShares(const Manifest& manifest, const Cycle& cycle, Rows rows = {});

// Whether the work falls so differently through the step that a new plan is worth its reloads.
bool NeedsNewPlan(const Manifest& manifest, const Cycle& cycle, Rows planned, Rows now);

}  // namespace libpager
