#pragma once

#include "libpager/os/host_memory.h"
#include "tools/pagerctl/baseline.h"

namespace libpager {

struct DeviceFinding {
  DeviceInfo info;      // Only its name, unless it could be opened.
  std::string problem;  // Empty if it is usable.
  DeviceMemory memory;
  LinkRates link;
  std::string why_copying_back;
};

struct BackendFinding {
  std::string name;
  std::string version;  // Empty if it could not be loaded.
  std::string library;  // Likewise.
  bool available = false;
  std::string reason;
  std::vector<DeviceFinding> devices;
};

struct Diagnosis {
  std::vector<BackendFinding> backends;
  HostMemory host;
  Bytes pinning_budget = 0;
  std::string pinning_reason;
  std::optional<Bytes> locked_memory_limit;
  std::string folder;
  std::optional<double> disk_rate;
  std::string disk_problem;
  std::vector<std::string> advice;
};

// Tries every back end and device, and the disk under `folder`. What fails is a finding.
Diagnosis Diagnose(const std::string& folder);

// What the user could change.
std::vector<std::string> Advise(const Diagnosis& diagnosis);

void Report(const Diagnosis& diagnosis, bool as_json);

}  // namespace libpager
