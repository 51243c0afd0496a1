#pragma once

#include <optional>
#include <string>

#include "libpager/base/options.h"

namespace libpager {

struct StressOptions {
  std::string device = "auto";
  double seconds = 10;
  uint64_t operations = 0;  // If not 0, stop after this many and not by the clock.
  uint64_t seed = 0;
  unsigned threads = 4;
  unsigned streams = 4;
  unsigned models = 3;
  std::string budget;  // By default, a third of the models.
  bool early_unpin = false;
};

struct StressResult {
  std::string device;
  std::string device_description;
  MemoryPath memory_path{};
  Bytes budget = 0;
  Seconds time{};
  uint64_t operations = 0;
  uint64_t reads = 0;
  uint64_t busy = 0;
  Bytes uploaded_bytes = 0;
  Bytes decoded_bytes = 0;
  uint64_t mismatches = 0;
  uint64_t budget_violations = 0;
  Bytes leaked_bytes = 0;
  std::string first_mismatch;  // The name of a weight.
  std::string error;           // What stopped the run early.

  bool passed() const {
    return mismatches == 0 && budget_violations == 0 && leaked_bytes == 0 && error.empty();
  }
};

// Runs seeded random operations from many threads, and checks every read on the device.
StressResult Stress(const StressOptions& asked);

}  // namespace libpager
