#include "libpager/os/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "libpager/base/error.h"

namespace libpager {

unsigned UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

uint32_t ForkGeneration() {
  static std::atomic<uint32_t> generation;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

void* LoadSymbol(const char* soname, const char* symbol) {
  void* library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) Fail(PAGER_ERROR_NO_DEVICE, "no driver ({})", dlerror());
  void* address = dlsym(library, symbol);
  if (address == nullptr) Fail(PAGER_ERROR_NO_DEVICE, "{} is too old: no {}", soname, symbol);
  return address;
}

}  // namespace libpager
