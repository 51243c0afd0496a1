#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "libpager/base/error.h"
#include "libpager/base/log.h"
#include "libpager/base/text.h"
#include "libpager/base/units.h"

namespace libpager {

// How weights get their device addresses, from the best way to the one that asks least of a driver.
enum class MemoryPath {
  kAliased,    // A frame is mapped at every page that takes turns in it.
  kUnaliased,  // A frame is mapped at one page at a time.
  kPlain,      // Nothing is mapped: a weight has the address of whatever memory it is put in.
};

const char* NameOf(MemoryPath path);
// Nothing for "auto".
std::optional<MemoryPath> ParseMemoryPath(std::string_view text);

bool ParseSwitch(std::string_view text);

// Sets `value` from an environment variable, if that is set. A bad one's error names it.
template <typename Value, typename Parse>
void Override(const char* name, Value& value, Parse parse) {
  const char* typed = std::getenv(name);
  const std::string text(Unquoted(typed != nullptr ? typed : ""));
  if (text.empty()) return;
  try {
    value = parse(text.c_str());
  } catch (const Error& error) {
    Fail(error.status(), "{}: {}", name, error.what());
  }
}

// Whether pages are packed: where it is faster, never, or wherever it saves bytes.
enum class PackingUse { kAuto, kOff, kAlways };

struct Options {
  std::string device = "auto";
  Bytes budget = 0;
  std::optional<Bytes> pinning_budget;  // By default, from the machine's limits.
  std::optional<Bytes> host_budget;     // The same.
  void* context = nullptr;
  std::optional<MemoryPath> memory_path;  // By default, the best that passes the self-test.
  std::optional<bool> unified;            // By default, as the driver says.
  std::optional<bool> registration;  // Of files, where the driver can. By default, not under WDDM.
  bool kernels = true;               // Whether our device code may run.
  PackingUse packing = PackingUse::kAuto;
  bool joins_shim = true;  // Off for the shim's own use of a device.
  Log::Sink log;
  Seconds stall_limit{60};
  bool check = false;
  bool sync = false;
};

// Applies the PAGER_* variables. They win, so that a user can steer a program they cannot change.
Options WithEnvironment(Options options);

}  // namespace libpager
