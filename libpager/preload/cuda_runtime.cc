#include "libpager/preload/runtime.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/base/ordering.h"

namespace libpager::preload {
namespace {

class CudaRuntime final : public Runtime {
 public:
  CudaRuntime() : Runtime(Vendor::kCuda), devices_(driver().CountDevices()) {}

  std::optional<int> DeviceOfCreated(StreamHandle stream) const override {
    if (devices_ == 1) return CurrentDevice();
    const Context context = ContextOfCreated(stream);
    std::optional<int> device;
    if (context != nullptr) Within(context, [&] { return device = CurrentDevice(), kSuccess; });
    return device;
  }

  Context ContextOfCreated(StreamHandle stream) const override {
    if (stream_context_ == nullptr) return CurrentContext();
    Context context = nullptr;
    return stream_context_(stream, &context) == kSuccess ? context : nullptr;
  }

  Context CurrentContext() const override {
    Context context = nullptr;
    return get_current_(&context) == kSuccess ? context : nullptr;
  }

  Context FindContext(int device) const override {
    if (const Context created = CreatedContext(); created && CurrentDevice() == device)
      return created;
    Context primary = nullptr;
    if (IsPrimaryActive(device) && retain_(&primary, device) == kSuccess) release_(device);
    return primary;
  }

  bool IsPrimaryActive(int device) const override {
    int active = 0;
    return ReadPrimaryState(device, active) == kSuccess && active != 0;
  }

  bool KeepPrimary(int device) const override {
    Context primary = nullptr;
    return IsPrimaryActive(device) && retain_(&primary, device) == kSuccess;
  }

  Result WithinPrimary(int device, absl::FunctionRef<Result()> work) const override {
    Context primary = nullptr;
    if (const Result error = retain_(&primary, device)) return error;
    return Within(primary, work);
  }

  Result Synchronize(std::optional<int> only) const override {
    for (const auto& [context, device] : Contexts()) {
      if ((only && only != device) || !Keeps(Ordering::kShimDrainOfEveryContext)) continue;
      if (const Result error = Within(context, synchronize_)) return error;
    }
    for (int device = 0; device < devices_; ++device) {
      if (only && only != device) continue;
      int active = 0;
      if (const Result error = ReadPrimaryState(device, active)) return error;
      if (active == 0) continue;
      Context primary = nullptr;
      if (const Result error = retain_(&primary, device)) return error;
      const Result result = Within(primary, synchronize_);
      gpu::Insist([&] { return gpu::Outcome{.result = release_(device)}; });
      if (result != kSuccess) return result;
    }
    return kSuccess;
  }

  // A launch takes a function or a kernel, and each has its own call. Past the last parameter both
  // say that the value is invalid.
  std::optional<std::vector<size_t>> ParameterSizes(Function kernel) const override {
    if (function_parameter_ == nullptr) return {};
    std::vector<size_t> sizes;
    for (const auto describe : {function_parameter_, kernel_parameter_}) {
      if (describe == nullptr || !sizes.empty()) break;
      for (size_t offset = 0, size = 0;
           describe(kernel, sizes.size(), &offset, &size) == kSuccess;) {
        sizes.push_back(size);
      }
    }
    return sizes;
  }

 private:
  using DescribeParameter = Result(Function, size_t, size_t*, size_t*);

  Result ReadPrimaryState(int device, int& active) const {
    unsigned flags = 0;
    return primary_state_(device, &flags, &active);
  }

  Result Within(Context context, const auto& call) const {
    if (const Result error = push_(context)) return error;
    const absl::Cleanup pop = [&] {
      gpu::Insist([&] { return gpu::Outcome{.result = pop_(&context)}; });
    };
    return call();
  }

  Result (*const get_current_)(Context*) = Find("cuCtxGetCurrent");
  Result (*const push_)(Context) = Find("cuCtxPushCurrent_v2");
  Result (*const pop_)(Context*) = Find("cuCtxPopCurrent_v2");
  Result (*const synchronize_)() = Find("cuCtxSynchronize");
  Result (*const retain_)(Context*, int) = Find("cuDevicePrimaryCtxRetain");
  Result (*const release_)(int) = Find("cuDevicePrimaryCtxRelease_v2");
  Result (*const primary_state_)(int, unsigned*, int*) = Find("cuDevicePrimaryCtxGetState");
  Result (*const stream_context_)(StreamHandle, Context*) = Find("cuStreamGetCtx");
  DescribeParameter* const function_parameter_ = Find("cuFuncGetParamInfo");
  DescribeParameter* const kernel_parameter_ = Find("cuKernelGetParamInfo");
  const int devices_;
};

}  // namespace

std::unique_ptr<Runtime> LoadCudaRuntime() { return std::make_unique<CudaRuntime>(); }

}  // namespace libpager::preload
