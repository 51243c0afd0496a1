#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "libpager/base/units.h"

namespace libpager {

// The cores that this process may run on.
unsigned UsableCores();

// For a fraction of a millisecond too, which the standard call makes 16 ms on Windows.
void SleepFor(Seconds time);

// Differs between a process and its forked child, in which our threads do not exist.
uint32_t ForkGeneration();

// This process's one T. A forked child gets a new one, since its parent's may be locked for good.
// None is ever destroyed: threads may outlive main.
template <typename T>
T& PerProcess() {
  struct Made {
    Made* parents;
    uint32_t generation = ForkGeneration();
    T value;
  };
  static std::atomic<Made*> latest;
  Made* made = latest;
  while (made == nullptr || made->generation != ForkGeneration()) {
    std::unique_ptr<Made> fresh(new Made{made});
    if (latest.compare_exchange_strong(made, fresh.get())) made = fresh.release();
  }
  return made->value;
}

// A name for this process, or for the oldest in an unbroken line of its ancestors that were started
// with `setting`, such as "A=1", in their environment. No later process has that name. Windows does
// not show the ancestors.
std::string NameOfProcess(const std::string& setting = "");

// An environment variable, in UTF-8. Nothing if it is unset or empty.
std::optional<std::string> ReadVariable(const char* name);

// The names of all that are set.
std::vector<std::string> VariableNames();

// Where this user's programs keep their caches. Nothing if the user has no home.
std::optional<std::string> UsualCacheFolder();
// For large temporary files.
std::string UsualScratchFolder();

uint32_t CurrentProcess();
std::string ProgramName();

// The most memory that this process may lock with mlock. Nothing if there is no limit.
std::optional<uint64_t> LockedMemoryLimit();

}  // namespace libpager
