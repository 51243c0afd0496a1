#pragma once

#include <absl/container/inlined_vector.h>

#include <functional>

#include "libpager/device/expert_slots.h"
#include "libpager/source/constant.h"

namespace libpager {

struct BankLayout {
  struct Array {
    Bytes offset;
    Bytes stride;
  };

  uint32_t slots = 0;
  Bytes table_bytes = 0;  // At the start.
  Bytes bytes = 0;
  absl::InlinedVector<Array, kMostExpertParts> banks;
};

// What makes a buffer an expert cache's memory. Kernels keep its books, in the buffer itself, so it
// is given up whole. Whenever it gets a frame, its tables and first slots are zeroed.
struct Bank {
  BankLayout layout;
  std::shared_ptr<const Constant> zeros;
  std::function<void()> check;  // Throws what its kernels have found wrong.
  uint64_t version = 0;         // It rises with each zeroing, and with the end of each lease.

  void AddZeroing(Address base, std::vector<Copy>& copies) const {
    zeros->AddCopies(base, layout.table_bytes, copies);
    for (const auto [offset, stride] : layout.banks)
      zeros->AddCopies(base + offset, stride, copies);
  }
};

}  // namespace libpager
