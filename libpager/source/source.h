#pragma once

#include "libpager/plan/layout.h"
#include "libpager/transfer/recipe.h"

namespace libpager {

// Parts of one page, and where they are wanted.
struct Request {
  PageId page = 0;
  std::span<const Segment> segments;
  Address base = 0;          // What their offsets in the vbar count from.
  bool stays = false;        // They are not expected to be read again soon.
  bool from_origin = false;  // Not from a copy that the device made.

  // If given, the whole page is to be decoded from its packed form at this address.
  std::optional<Address> packed;
  bool is_packed_there = false;
};

// Says where bytes come from. A source that lacks some passes that part to the source below it.
class Source {
 public:
  virtual void Describe(const Request& request, Recipe& recipe) const = 0;

 protected:
  ~Source() = default;
};

}  // namespace libpager
