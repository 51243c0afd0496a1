#include "libpager/os/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "libpager/base/error.h"
#include "libpager/os/path.h"

namespace libpager {
namespace {

constexpr int kParentField = 4;  // In /proc/PID/stat, as proc(5) counts.
constexpr int kStartTimeField = 22;

// Empty if it cannot be read.
std::string StatusField(const std::string& process, int number) {
  std::string line;
  std::getline(std::ifstream("/proc/" + process + "/stat"), line, '\0');
  // The second field is the command, in brackets, and may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int next = 3; next <= number; ++next) fields >> field;
  return field;
}

bool WasStartedWith(const std::string& process, const std::string& setting) {
  std::ifstream environment("/proc/" + process + "/environ");
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry == setting) return true;
  }
  return false;
}

}  // namespace

std::string NameOfProcess(const std::string& setting) {
  std::string process = std::to_string(getpid());
  for (std::string parent = std::to_string(getppid());
       !setting.empty() && !parent.empty() && WasStartedWith(parent, setting);
       parent = StatusField(process, kParentField)) {
    process = parent;
  }
  return Format("{}-{}-{}", geteuid(), process, StatusField(process, kStartTimeField));
}

std::optional<std::string> ReadVariable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? std::optional<std::string>(text) : std::nullopt;
}

std::vector<std::string> VariableNames() {
  std::vector<std::string> names;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    names.emplace_back(*entry, std::strcspn(*entry, "="));
  return names;
}

std::optional<std::string> UsualCacheFolder() {
  const std::optional<std::string> home = ReadVariable("HOME");
  return home && IsAbsolute(*home) ? std::optional(JoinPath(*home, ".cache")) : std::nullopt;
}

// /tmp is often RAM.
std::string UsualScratchFolder() { return "/var/tmp"; }

uint32_t CurrentProcess() { return getpid(); }

std::string ProgramName() { return program_invocation_short_name; }

unsigned UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

void SleepFor(Seconds time) { std::this_thread::sleep_for(time); }

uint32_t ForkGeneration() {
  static std::atomic<uint32_t> generation;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

std::optional<uint64_t> LockedMemoryLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

}  // namespace libpager
