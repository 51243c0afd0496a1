#pragma once

#include "libpager/memory/frame.h"
#include "libpager/plan/heat.h"

namespace libpager {

// What one vbar's pages are worth where no plan speaks for them. Time is counted in its pins. The
// pager's lock guards it.
class DemandCache {
 public:
  DemandCache(const Manifest& manifest, const Layout& layout);

  uint64_t pins() const { return pins_; }
  void CountPins(uint64_t pins) { pins_ += pins; }

  // Notes a pin, of whole weights or not, while the vbar may keep that many units. The page of
  // least worth goes first.
  void Touch(Page& page, uint32_t units, bool is_whole);
  double Worth(const Page& page) const;

  bool is_of_mixture() const { return heat_.has_value(); }
  // Pages that were ranked to go next. Those that have been used since are passed over.
  void AddNextVictim(const Page& page) { next_victims_.emplace_back(&page, page.last_pinned); }
  Frame* TakeNextVictim();

 private:
  const Layout& layout_;
  const uint64_t first_gap_;  // What is expected of a page that has been pinned once.
  uint64_t pins_ = 0;
  std::optional<Heat> heat_;  // If it has routed weights.
  std::deque<std::pair<const Page*, uint64_t>> next_victims_;
};

}  // namespace libpager
