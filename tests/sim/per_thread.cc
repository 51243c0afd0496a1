#include "tests/sim/per_thread.h"

#include <tuple>

#include "tests/sim/driver.h"

// X(name, suffix of the variant's symbol, number of parameters)
#define PAGER_SIM_PER_THREAD_CALLS(X)  \
  X(cuMemcpy, _ptds, 3)                \
  X(cuMemcpyHtoD, _v2_ptds, 3)         \
  X(cuMemcpyDtoH, _v2_ptds, 3)         \
  X(cuMemcpyDtoD, _v2_ptds, 3)         \
  X(cuMemsetD8, _v2_ptds, 3)           \
  X(cuMemcpyAsync, _ptsz, 4)           \
  X(cuMemcpyHtoDAsync, _v2_ptsz, 4)    \
  X(cuMemcpyDtoHAsync, _v2_ptsz, 4)    \
  X(cuMemcpyDtoDAsync, _v2_ptsz, 4)    \
  X(cuMemsetD8Async, _ptsz, 4)         \
  X(cuMemAllocAsync, _ptsz, 3)         \
  X(cuMemAllocFromPoolAsync, _ptsz, 4) \
  X(cuMemFreeAsync, _ptsz, 2)          \
  X(cuStreamGetId, _ptsz, 2)           \
  X(cuStreamQuery, _ptsz, 1)           \
  X(cuStreamSynchronize, _ptsz, 1)     \
  X(cuStreamWaitEvent, _ptsz, 3)       \
  X(cuStreamAddCallback, _ptsz, 4)     \
  X(cuStreamBeginCapture, _v2_ptsz, 2) \
  X(cuStreamEndCapture, _ptsz, 2)      \
  X(cuStreamIsCapturing, _ptsz, 2)     \
  X(cuEventRecord, _ptsz, 2)           \
  X(cuGraphLaunch, _ptsz, 2)           \
  X(cuLaunchHostFunc, _ptsz, 3)        \
  X(cuLaunchKernel, _ptsz, 11)         \
  X(cuLaunchKernelEx, _ptsz, 4)

namespace libpager::sim {
namespace {

thread_local bool in_per_thread_call = false;

template <typename... Parameters>
Result CallPerThread(Result (*call)(Parameters...), auto... arguments) {
  in_per_thread_call = true;
  const Result result = call(arguments...);
  in_per_thread_call = false;
  return result;
}

template <typename Signature>
struct ParametersOf;
template <typename... Parameters>
struct ParametersOf<Result(Parameters...)> {
  template <size_t index>
  using At = std::tuple_element_t<index, std::tuple<Parameters...>>;
};

}  // namespace

// An exported function cannot be a template, so its parameters are spelt out by number.
#define PAGER_SIM_EACH_1(X, name) X(name, 0)
#define PAGER_SIM_EACH_2(X, name) PAGER_SIM_EACH_1(X, name), X(name, 1)
#define PAGER_SIM_EACH_3(X, name) PAGER_SIM_EACH_2(X, name), X(name, 2)
#define PAGER_SIM_EACH_4(X, name) PAGER_SIM_EACH_3(X, name), X(name, 3)
#define PAGER_SIM_EACH_11(X, name)                                                       \
  PAGER_SIM_EACH_4(X, name), X(name, 4), X(name, 5), X(name, 6), X(name, 7), X(name, 8), \
      X(name, 9), X(name, 10)
#define PAGER_SIM_PARAMETER(name, index) ParametersOf<decltype(name)>::At<index> argument##index
#define PAGER_SIM_ARGUMENT(name, index) argument##index
#define PAGER_SIM_VARIANT(name, suffix, count)                                              \
  PAGER_SIM_EXPORT Result name##suffix(PAGER_SIM_EACH_##count(PAGER_SIM_PARAMETER, name)) { \
    return CallPerThread(name, PAGER_SIM_EACH_##count(PAGER_SIM_ARGUMENT, name));           \
  }

extern "C" {
PAGER_SIM_PER_THREAD_CALLS(PAGER_SIM_VARIANT)
}

void* PerThreadVariant(std::string_view name) {
#define PAGER_SIM_MATCH(call, suffix, count) \
  if (name == #call) return reinterpret_cast<void*>(call##suffix);
  PAGER_SIM_PER_THREAD_CALLS(PAGER_SIM_MATCH)
#undef PAGER_SIM_MATCH
  return nullptr;
}

bool InPerThreadCall() { return in_per_thread_call; }

}  // namespace libpager::sim
