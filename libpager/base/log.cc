#include "libpager/base/log.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

#include "libpager/base/error.h"
#include "libpager/base/options.h"

namespace libpager {
namespace {

constexpr std::array<std::string_view, 4> kLevels{"debug", "info", "warning", "error"};

Log::Sink StderrSink() {
  std::string wanted = "warning";
  Override("PAGER_LOG", wanted, LowerCase);
  const auto* found = std::ranges::find(kLevels, wanted);
  if (found == kLevels.end()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "PAGER_LOG is '{}'; use debug, info, warning or error",
         Printable(wanted));
  }
  return [lowest = found - kLevels.begin()](pager_log_level level, const std::string& message) {
    if (level < lowest) return;
    std::fputs(Format("libpager: {}: {}\n", kLevels[level], message).c_str(), stderr);
  };
}

}  // namespace

Log::Log(Sink sink) : sink_(sink ? std::move(sink) : StderrSink()) {}

void Log::Write(pager_log_level level, const std::string& message) {
  const Lock lock(mutex_);
  sink_(level, message);
}

}  // namespace libpager
