#pragma once

#include <optional>
#include <vector>

#include "libpager/plan/plan.h"

namespace libpager {

// Builds the plans that MakePlan chooses among: which pages stream through a ring of a given size.
class RingPlanner {
 public:
  using Selection = std::vector<bool>;  // Of each page: whether it streams.
  enum class Laps { kEven, kFull };
  struct Widths {
    uint32_t narrowest;
    uint32_t widest;
  };

  // `units` is the memory that its plans will have.
  RingPlanner(const Layout& layout, const Cycle& cycle, std::span<const double> starts,
              uint32_t units = 0, std::span<const PageId> kept = {});

  // Sizes are in the layout's units.
  uint32_t units_used() const { return units_used_; }
  uint32_t widest_use() const { return widest_use_; }
  uint32_t kept_units() const { return kept_units_; }
  const Selection& all_but_kept() const { return may_stream_; }

  // Picks at least `units` of pages, spread through the step's time, from uses of those widths.
  std::optional<Selection> Spread(uint32_t units, uint32_t ring, Widths widths) const;

  // The most that it can pick.
  uint32_t MostUnits(uint32_t ring, Widths widths) const {
    return Deliverable(0, ring, widths).units;
  }

  // Even laps keep the look-ahead across the end of the step; full ones fit the widest use.
  Plan Assemble(const Selection& streamed, uint32_t ring, Laps laps) const;

 private:
  // A run of uses through which one page is needed, or is about to be again.
  struct Visit {
    PageId page;
    int32_t first_use;
    int32_t last_use;
    uint32_t width;  // Of the use that begins it.
  };

  struct Delivery {
    std::vector<PageId> pages;
    uint64_t units = 0;
  };

  Delivery Deliverable(double unit_time, uint32_t ring, Widths widths) const;
  void AssignResidentSlots(Plan& plan) const;
  void ListFills(Plan& plan) const;

  const Layout& layout_;
  std::span<const double> starts_;  // Of each use, and of the end, in steps.
  std::vector<Visit> visits_;       // By first use.
  std::vector<uint32_t> visit_counts_;
  Selection may_stream_;
  uint32_t kept_units_ = 0;
  uint32_t units_used_ = 0;
  uint32_t widest_use_ = 0;
};

}  // namespace libpager
