#include "libpager/os/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>
#include <thread>

#include "libpager/base/error.h"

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

std::optional<std::filesystem::path> CacheFolder() {
  for (const auto& [variable, ours] :
       {std::pair("XDG_CACHE_HOME", "libpager"), {"HOME", ".cache/libpager"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return std::filesystem::path(folder) / ours;
  }
  return {};
}

uint32_t CurrentProcess() { return getpid(); }

uint32_t CurrentUser() { return geteuid(); }

std::string ProgramName() { return program_invocation_short_name; }

uint64_t RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

std::filesystem::path PrivateFolderPath() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  const bool has_runtime = runtime != nullptr && *runtime == '/' && access(runtime, W_OK) == 0;
  return has_runtime ? Format("{}/libpager", runtime) : Format("/tmp/libpager-{}", geteuid());
}

std::filesystem::path PrivateFolder() {
  std::string path = PrivateFolderPath();
  mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    Fail(PAGER_ERROR_IO, "{} is not a folder that only this user can write", path);
  }
  return path;
}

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
