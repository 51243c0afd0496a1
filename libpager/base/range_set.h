#pragma once

#include <absl/container/btree_map.h>

#include <optional>

#include "libpager/base/units.h"

namespace libpager {

// A set of offsets or addresses, as the runs that they form. Not thread-safe.
class RangeSet {
 public:
  void Add(uint64_t start, Bytes bytes);
  // From the start of a run.
  void Take(uint64_t start, Bytes bytes);
  // The start of the first run that is at least that long.
  std::optional<uint64_t> FirstFit(Bytes bytes) const;

  Bytes bytes() const { return bytes_; }
  // The start and size of each run, in order.
  auto begin() const { return runs_.begin(); }
  auto end() const { return runs_.end(); }

 private:
  absl::btree_map<uint64_t, Bytes> runs_;
  Bytes bytes_ = 0;
};

}  // namespace libpager
