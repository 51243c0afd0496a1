#pragma once

#include <optional>
#include <string>

#include "libpager/base/log.h"
#include "libpager/base/units.h"

namespace libpager {

struct Options {
  std::string device = "auto";
  Bytes budget = 0;
  std::optional<Bytes> pinning_budget;  // By default, from the machine's limits.
  void* context = nullptr;
  Log::Sink log;
  Seconds stall_limit{60};
  bool check = false;
  bool sync = false;
  std::string trace_path;
};

// Applies the PAGER_* variables. They win, so that a user can steer a program they cannot change.
Options WithEnvironment(Options options);

}  // namespace libpager
