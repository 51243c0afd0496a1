// Counts the driver's calls, and fails the ones that a test asks for.
#pragma once

#include <array>

#include "tests/sim/sim.h"

namespace libpager::sim {

#define PAGER_SIM_ENUMERATE(name, version, parameters, hip_name) name,
enum class Call { PAGER_SIM_CALLS(PAGER_SIM_ENUMERATE) kCount };
#undef PAGER_SIM_ENUMERATE

const char* NameOf(Call call);
// Aborts on an unknown name: a misspelt one would make its test pass for no reason.
Call CallNamed(std::string_view name);

// Calls that take a stream also need a context when that stream is a default one.
bool NeedsContext(Call call);
bool NeedsVirtualMemory(Call call);
bool Frees(Call call);
bool SurvivesStickyError(Call call);

class CallLog {
 public:
  // Counts a call, and returns the error that it must fail with, if any.
  Result Enter(Call call);

  bool fault_is_sticky() const { return fault_.sticky; }
  void Inject(const Fault& fault);
  void ClearFault() { fault_ = {}; }
  std::optional<Call> fired() const { return fault_.fired; }

  std::function<void()>& before(Call call) { return before_[static_cast<size_t>(call)]; }
  std::function<void()>& after(Call call) { return after_[static_cast<size_t>(call)]; }

  uint64_t total() const { return total_; }
  uint64_t count(Call call) const { return counts_[static_cast<size_t>(call)]; }

 private:
  struct ArmedFault {
    std::optional<Call> only;
    uint64_t countdown = 0;
    uint64_t repeats = 0;
    Result error = kSuccess;
    bool sticky = false;
    std::optional<Call> fired;
  };

  std::array<uint64_t, static_cast<size_t>(Call::kCount)> counts_{};
  std::array<std::function<void()>, static_cast<size_t>(Call::kCount)> before_;
  std::array<std::function<void()>, static_cast<size_t>(Call::kCount)> after_;
  uint64_t total_ = 0;
  ArmedFault fault_{};
};

}  // namespace libpager::sim
