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

  RingPlanner(const Layout& layout, const Cycle& cycle, std::span<const double> starts);

  uint32_t pages_used() const { return pages_used_; }
  Bytes bytes_used() const { return bytes_used_; }
  uint32_t widest_use() const { return widest_use_; }

  // Picks `count` pages, spread through the step's time, from uses no wider than `widest`.
  std::optional<Selection> Spread(uint32_t count, uint32_t ring, uint32_t widest) const;

  // Even laps keep the look-ahead across the end of the step; full ones fit the widest use.
  Plan Assemble(const Selection& streamed, uint32_t ring, Laps laps) const;

 private:
  // A run of consecutive uses that all need one page.
  struct Visit {
    PageId page;
    int32_t first_use;
    int32_t last_use;
    uint32_t width;  // In pages, of the use that begins it.
  };

  std::vector<PageId> Deliverable(double page_time, uint32_t ring, uint32_t widest) const;
  void AssignResidentSlots(Plan& plan) const;
  void ListFills(Plan& plan) const;

  const Layout& layout_;
  std::span<const double> starts_;  // Of each use, and of the end, in steps.
  std::vector<Visit> visits_;       // By first use.
  std::vector<uint32_t> visit_counts_;
  uint32_t pages_used_ = 0;
  Bytes bytes_used_ = 0;
  uint32_t widest_use_ = 0;
};

}  // namespace libpager
