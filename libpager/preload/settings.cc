#include "libpager/preload/settings.h"

#include <algorithm>
#include <csignal>

#include "libpager/base/options.h"
#include "libpager/os/process.h"

namespace libpager::preload {
namespace {

constexpr size_t kLongestGroup = 128;

std::string CheckedBudget(const char* text) {
  ParseBudget(text, kGiB);
  return text;
}

std::string CheckedGroup(const std::string& text) {
  if (text.size() > kLongestGroup || text.find('/') != std::string::npos) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "a group's name has no slash, and at most {} bytes",
         kLongestGroup);
  }
  return text;
}

ReportFormat ParseFormat(std::string_view text) {
  if (text == "text") return ReportFormat::kText;
  if (text == "json") return ReportFormat::kJson;
  if (text == "off") return ReportFormat::kOff;
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not text, json or off", Printable(text));
}

int ParseSignal(std::string_view text) {
  if (text.starts_with("SIG")) text.remove_prefix(3);
  if (text == "USR1") return SIGUSR1;
  if (text == "USR2") return SIGUSR2;
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is neither USR1 nor USR2", Printable(text));
}

}  // namespace

Settings ReadSettings() {
  Settings settings;
  Override("PAGER_BUDGET", settings.budget, CheckedBudget);
  Override("PAGER_SPILL", settings.spills, ParseSwitch);
  Override("PAGER_GROUP", settings.group, CheckedGroup);
  Override("PAGER_REPORT", settings.report, ParseFormat);
  Override("PAGER_REPORT_SIGNAL", settings.report_signal, ParseSignal);
  settings.patience = std::min(settings.patience, WithEnvironment({}).stall_limit);
  if (settings.group.empty() && !settings.budget.empty()) {
    settings.group = NameOfProcess("PAGER_BUDGET=" + settings.budget);
  }
  return settings;
}

}  // namespace libpager::preload
