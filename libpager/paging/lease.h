#pragma once

#include <absl/container/inlined_vector.h>

#include "libpager/source/source.h"

namespace libpager {

class Vbar;

enum class Access { kRead, kRows, kWrite };

// The record of one pin. Only its Vbar changes it.
struct Lease {
  struct Span {
    TensorId tensor;
    Bytes offset;
    Bytes bytes;
    Address address;  // Of the tensor's first byte.
  };

  Address AddressOf(TensorId tensor) const;

  Vbar* vbar = nullptr;
  std::optional<Stream> stream;
  Access access = Access::kRead;
  bool whole_weights = true;  // Ranges take no part in the cycle.
  bool in_place = false;

  absl::InlinedVector<Span, 4> spans;  // By tensor.
  absl::InlinedVector<WeightId, 4> weights;
  absl::InlinedVector<PageRange, 4> pages;  // None if it is read in place.
  std::optional<uint64_t> first_ticket;
  std::vector<Overlay> overlays;
};

}  // namespace libpager
