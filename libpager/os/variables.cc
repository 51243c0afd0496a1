#include "libpager/os/variables.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "libpager/base/format.h"
#include "libpager/base/text.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

constexpr std::string_view kPrefix = "pager_";
constexpr auto kKnown = std::to_array<std::string_view>(
    {"budget",         "check",        "comfyui_budget", "disable",
     "group",          "host_budget",  "kernels",        "log",
     "memory_path",    "name",         "packing",        "pinning_budget",
     "priority",       "registration", "report",         "report_signal",
     "require_daemon", "socket",       "spill",          "stall_limit",
     "sync",           "trace",        "unified"});

// Windows ignores the case of names.
bool IsUnknown(std::string_view variable) {
  std::string name = LowerCase(variable);
  if (!name.starts_with(kPrefix)) return false;
  name.erase(0, kPrefix.size());
  const bool is_for_tests = name.starts_with("test_") || name.starts_with("sim_");
  return !is_for_tests && std::ranges::find(kKnown, name) == kKnown.end();
}

}  // namespace

void WarnOfUnknownVariables(Log& log) {
  static std::atomic<bool> has_looked = false;
  if (has_looked.exchange(true)) return;
  for (const std::string& name : VariableNames()) {
    if (IsUnknown(name) && ReadVariable(name.c_str()))
      log.Warn(Format("{} is set, but libpager has no variable of that name", Printable(name)));
  }
}

}  // namespace libpager
