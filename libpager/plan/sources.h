// Rules about where bytes come from, which the pager follows and a forecast must know.
#pragma once

#include <algorithm>

#include "libpager/plan/cycle.h"

namespace libpager {

// How much of the `available` RAM is given to model files when nobody says.
constexpr Bytes DefaultHostBudget(Bytes available) {
  const Bytes left_to_others = std::max(available / 4, kGiB);
  return Less(available, left_to_others);
}

// Whether a device could read the tensor where it lies, once its file is locked in RAM.
inline bool LiesReadableInPlace(const Tensor& tensor) {
  constexpr Bytes kInPlaceAlignment = 8;  // The most that a safetensors file gives.
  const auto* extent = std::get_if<FileExtent>(&tensor.origin);
  return extent != nullptr && tensor.tail_padding == 0 &&
         extent->offset % (tensor.alignment != 0 ? tensor.alignment : kInPlaceAlignment) == 0;
}

// Routed experts, and tables that the device reads where they are, take no part in the step.
template <typename Predicate>
Cycle GuessCycle(const Manifest& manifest, Predicate is_read_in_place) {
  std::vector<WeightId> order = manifest.Order();
  std::erase_if(order, [&](WeightId id) {
    const Weight& weight = manifest.weights()[id];
    if (weight.kind == WeightKind::kRouted) return true;
    return weight.kind == WeightKind::kTable &&
           std::ranges::all_of(weight.tensors, is_read_in_place);
  });
  return OneAtATime(order);
}

}  // namespace libpager
