#include "libpager/device/cuda_context.h"

#include "libpager/base/error.h"

namespace libpager::cuda {

ContextReference::ContextReference(const Driver& driver, std::optional<int> ordinal, Context own)
    : driver_(driver), context_(own) {
  const auto check = [&](const char* call, Result result) {
    if (result == kSuccess) return;
    Fail(result == kOutOfMemory ? PAGER_ERROR_OUT_OF_MEMORY : PAGER_ERROR_NO_DEVICE, "{}",
         driver.Describe(call, result));
  };
  int count = 0;
  check("cuDeviceGetCount", driver.cuDeviceGetCount(&count));
  if (ordinal.value_or(0) >= count) {
    Fail(PAGER_ERROR_NO_DEVICE, "this machine has {} CUDA device{}", count, count == 1 ? "" : "s");
  }
  check("cuDeviceGet", driver.cuDeviceGet(&device_, ordinal.value_or(0)));

  if (own != nullptr) {
    const int named = device_;
    const char* call = "cuCtxGetDevice";
    const Result result = Run(call, [&] { return driver.cuCtxGetDevice(&device_); });
    check(call, result);
    if (ordinal && device_ != named) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "the context belongs to cuda:{}", device_);
    }
    return;
  }
  Context current = nullptr;
  check("cuCtxGetCurrent", driver.cuCtxGetCurrent(&current));
  if (!ordinal && current != nullptr) check("cuCtxGetDevice", driver.cuCtxGetDevice(&device_));
  check("cuDevicePrimaryCtxRetain", driver.cuDevicePrimaryCtxRetain(&context_, device_));
  retained_ = true;
}

ContextReference::~ContextReference() {
  if (retained_) Insist([&] { return driver_.cuDevicePrimaryCtxRelease(device_); });
}

}  // namespace libpager::cuda
