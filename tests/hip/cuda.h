// How the HIP runtime for tests reaches the CUDA driver behind it.
#pragma once

#include <map>
#include <mutex>

#include "tests/sim/driver.h"

namespace libpager::hip {

using namespace cuda;
using sim::IpcHandle, sim::LaunchConfig, sim::Pool, sim::PoolProperties;
using sim::kInvalidDevice, sim::kNoBinaryForGpu, sim::kNoDevice, sim::kNotInitialized;
using Flags = unsigned long long;

struct Cuda {
  Cuda();

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE(name, version, parameters, hip_name) Result(*name) parameters = nullptr;
  PAGER_SIM_CALLS(DECLARE)
#undef DECLARE

  std::mutex mutex;
  std::map<int, Context> contexts;
};

Cuda& Driver();

inline thread_local int current_device = 0;
inline thread_local Result last_error = kSuccess;

inline Result Note(Result result) {
  if (result != kSuccess) last_error = result;
  return result;
}

// Programs need not call hipInit.
Result Started(const auto& call) {
  Cuda& cuda = Driver();
  if (cuda.cuInit == nullptr) return kNoDevice;
  const Result result = call(cuda);
  if (result != kNotInitialized) return result;
  if (const Result error = cuda.cuInit(0)) return error;
  return call(cuda);
}

Result FindCurrentContext(Context& context);

Result OnCurrentDevice(const auto& call) {
  Context context = nullptr;
  if (const Result error = FindCurrentContext(context)) return Note(error);
  Cuda& cuda = Driver();
  if (const Result error = cuda.cuCtxPushCurrent(context)) return Note(error);
  const Result result = call(cuda);
  cuda.cuCtxPopCurrent(&context);
  return Note(result);
}

#define FORWARD(hip_name, name, parameters, arguments)                       \
  PAGER_SIM_EXPORT Result hip_name parameters {                              \
    return OnCurrentDevice([&](Cuda& cuda) { return cuda.name arguments; }); \
  }

}  // namespace libpager::hip
