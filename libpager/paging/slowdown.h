#pragma once

#include "libpager/paging/address_space.h"

namespace libpager {

// What makes a steady step that did this much far slower than the link, and what the user can do.
// Nothing if there is no such thing, or it follows from a budget that the user has set.
std::string DescribeSlowdown(const Counters& step, HostPool& pool);

// Gives that warning once for a vbar.
class SlowdownWatch {
 public:
  void EndStep(const Counters& totals, bool was_steady, HostPool& pool);
  // In one step, that much of the packed pages found no room beside files that the driver has
  // locked.
  void NoteUncopied(Bytes bytes, HostPool& pool);

 private:
  Counters before_;
  bool has_warned_ = false;
};

}  // namespace libpager
