#pragma once

#include <optional>

#include "libpager/device/cuda_driver.h"

namespace libpager::cuda {

// The context that a device's calls run in: the caller's own, or a reference to the primary one.
class ContextReference {
 public:
  // With no ordinal: the device of `own`, or else of the thread's current context, or else 0.
  ContextReference(const Driver& driver, std::optional<int> ordinal, Context own);
  ~ContextReference();
  ContextReference(const ContextReference&) = delete;
  ContextReference& operator=(const ContextReference&) = delete;

  int device() const { return device_; }

  void Enter() const { driver_.cuCtxPushCurrent(context_); }

  // Runs `call` with the context current, and leaves the thread's own as it was. If switching is
  // what fails, `name` becomes the name of that call.
  template <typename Call>
  Result Run(const char*& name, Call call) const {
    Context current = nullptr;
    if (driver_.cuCtxGetCurrent(&current) == kSuccess && current == context_) return call();
    if (const Result result = driver_.cuCtxPushCurrent(context_); result != kSuccess) {
      name = "cuCtxPushCurrent";
      return result;
    }
    const Result result = call();
    Insist([&] { return driver_.cuCtxPopCurrent(&current); });
    return result;
  }

  // For calls whose failure nobody could act on, or that fail only for a moment.
  template <typename Call>
  static Result Insist(Call call) {
    Result result = call();
    for (int retry = 0; retry < 2 && result != kSuccess && !IsSticky(result); ++retry) {
      result = call();
    }
    return result;
  }

 private:
  const Driver& driver_;
  Context context_;
  int device_ = 0;
  bool retained_ = false;
};

}  // namespace libpager::cuda
