#include "tests/hip/cuda.h"

#include "tests/hip/system.h"

namespace libpager::hip {

Cuda::Cuda() {
  const auto get = reinterpret_cast<GetProcAddress>(FindInCuda("cuGetProcAddress"));
  if (get == nullptr) return;
#define FIND(name, version, parameters, hip_name) \
  get(#name, reinterpret_cast<void**>(&(name)), version, 1);
  PAGER_SIM_CALLS(FIND)
#undef FIND
}

Cuda& Driver() {
  static auto* const driver = new Cuda;  // Never destroyed: calls may come from static destructors.
  return *driver;
}

Result FindCurrentContext(Context& context) {
  const std::lock_guard lock(Driver().mutex);
  std::map<int, Context>& contexts = Driver().contexts;
  if (!contexts.contains(current_device)) {
    const auto retain = [&](Cuda& cuda) {
      return cuda.cuDevicePrimaryCtxRetain(&context, current_device);
    };
    if (const Result error = Started(retain)) return error;
    contexts[current_device] = context;
  }
  context = contexts[current_device];
  return kSuccess;
}

}  // namespace libpager::hip
