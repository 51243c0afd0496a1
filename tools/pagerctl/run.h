#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libpager/base/options.h"
#include "pager/pager.h"

namespace libpager {

struct RunOptions {
  std::string model;
  std::string budget;
  std::optional<std::string> host_budget;
  std::string device = "auto";
  std::optional<int> steps;  // By default, a few more than it takes to settle.
  Seconds compute{};
};

struct RunResult {
  std::string device;
  std::string device_description;
  MemoryPath memory_path{};
  std::string why_copying_back;
  pager_stats stats{};
  Bytes page_bytes = 0;
  Bytes streamed_bytes_per_step = 0;
  Bytes staged_bytes_per_step = 0;
  Bytes disk_bytes_per_step = 0;
  int steps = 0;
  double link_rate = 0;
  std::optional<double> disk_rate;  // If the host budget cannot hold the model.
  Seconds first_step{};
  Seconds step{};
  Seconds unpaged_step{};
  Seconds floor{};
  uint64_t steady_mapping_calls = 0;
  uint64_t steady_host_waits = 0;
  uint64_t reads = 0;
  uint64_t mismatches = 0;
  std::string first_mismatch;  // The name of a tensor.
};

// Pages the model step by step under a consumer, and checks what that read against the files.
RunResult Run(const RunOptions& options);

}  // namespace libpager
