#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "pager/pager.h"

namespace libpager::python {

using Extent = std::pair<uint64_t, uint64_t>;  // An offset in an array, and a size.

// The tensors that make up one array, one right behind the other. Most arrays are one tensor.
class Pieces {
 public:
  // `ends` are those of all but the last.
  Pieces(uint32_t first, std::span<const uint64_t> ends) : first_(first), ends_(ends) {}

  // The tensor that holds this byte, and where that begins.
  std::pair<uint32_t, uint64_t> At(uint64_t offset) const {
    const auto index =
        static_cast<uint32_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
    return {first_ + index, index == 0 ? 0 : ends_[index - 1]};
  }

  void AddRanges(Extent extent, auto& ranges) const {
    auto [offset, bytes] = extent;
    do {
      const auto [tensor, start] = At(offset);
      const size_t index = tensor - first_;
      const uint64_t size = index < ends_.size() ? std::min(bytes, ends_[index] - offset) : bytes;
      ranges.push_back(pager_range{tensor, offset - start, size});
      offset += size;
      bytes -= size;
    } while (bytes > 0);
  }

 private:
  uint32_t first_;
  std::span<const uint64_t> ends_;
};

}  // namespace libpager::python
