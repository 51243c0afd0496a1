#include "libpager/base/options.h"

#include <array>
#include <string_view>

namespace libpager {
namespace {

PackingUse ParsePackingUse(std::string_view text) {
  const std::string word = LowerCase(text);
  if (word == "auto") return PackingUse::kAuto;
  if (word == "off" || word == "0") return PackingUse::kOff;
  if (word == "always") return PackingUse::kAlways;
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not auto, off or always", Printable(text));
}

Bytes CheckHostBudget(Bytes bytes) {
  constexpr Bytes kLeast = kMiB;
  if (bytes >= kLeast) return bytes;
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "a host budget of {} is too small; the smallest is {}{}",
       FormatSize(bytes), FormatSizeAtLeast(kLeast), AskForUnit(bytes));
}

}  // namespace

bool ParseSwitch(std::string_view text) {
  const std::string word = LowerCase(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is neither 0 nor 1", Printable(text));
}

const char* NameOf(MemoryPath path) {
  constexpr std::array kNames{"aliased", "unaliased", "plain"};
  return kNames[static_cast<size_t>(path)];
}

std::optional<MemoryPath> ParseMemoryPath(std::string_view text) {
  const std::string word = LowerCase(text);
  if (word == "auto") return {};
  for (const MemoryPath path : {MemoryPath::kAliased, MemoryPath::kUnaliased, MemoryPath::kPlain}) {
    if (word == NameOf(path)) return path;
  }
  Fail(PAGER_ERROR_INVALID_ARGUMENT,
       "'{}' is not a memory path; use auto, aliased, unaliased or plain", Printable(text));
}

Options WithEnvironment(Options options) {
  Override("PAGER_PINNING_BUDGET", options.pinning_budget,
           [](const char* text) { return ParseSize(text); });
  Override("PAGER_HOST_BUDGET", options.host_budget,
           [](const char* text) { return CheckHostBudget(ParseSize(text)); });
  Override("PAGER_MEMORY_PATH", options.memory_path, ParseMemoryPath);
  Override("PAGER_UNIFIED", options.unified, ParseSwitch);
  Override("PAGER_REGISTRATION", options.registration, ParseSwitch);
  Override("PAGER_KERNELS", options.kernels, ParseSwitch);
  Override("PAGER_PACKING", options.packing, ParsePackingUse);
  Override("PAGER_STALL_LIMIT", options.stall_limit, ParseDuration);
  Override("PAGER_CHECK", options.check, ParseSwitch);
  Override("PAGER_SYNC", options.sync, ParseSwitch);
  if (options.host_budget) CheckHostBudget(*options.host_budget);
  if (!(options.stall_limit.count() > 0)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "the stall limit must be above zero");
  }
  return options;
}

}  // namespace libpager
