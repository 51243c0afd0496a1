#include "libpager/preload/runtime.h"

namespace libpager::preload {
namespace {

class HipRuntime final : public Runtime {
 public:
  HipRuntime() : Runtime(Vendor::kHip, gpu::LoadHip()) {}

  std::unique_ptr<gpu::Driver> LoadAnotherDriver() const override { return gpu::LoadHip(); }

  std::optional<int> CurrentDevice() const override {
    int device = 0;
    return get_device_(&device) == kSuccess ? std::optional(device) : std::nullopt;
  }

  std::optional<int> DeviceOfCreated(StreamHandle stream) const override {
    int device = 0;
    if (stream_device_ == nullptr) return CurrentDevice();
    return stream_device_(stream, &device) == kSuccess ? std::optional(device) : std::nullopt;
  }

  Result Synchronize(std::optional<int> only) const override {
    const int before = CurrentDevice().value_or(0);
    Result result = kSuccess;
    for (const auto& [context, device] : Contexts()) {
      if (result != kSuccess || (only && only != device)) continue;
      result = set_device_(device);
      if (result == kSuccess) result = synchronize_();
    }
    set_device_(before);
    return result;
  }

  bool HasLastError() const override { return peek_error_() != kSuccess; }
  void ClearLastError() const override { take_error_(); }

 private:
  Result (*const get_device_)(int*) = Find<Result(int*)>("hipGetDevice");
  Result (*const set_device_)(int) = Find<Result(int)>("hipSetDevice");
  Result (*const synchronize_)() = Find<Result()>("hipDeviceSynchronize");
  Result (*const peek_error_)() = Find<Result()>("hipPeekAtLastError");
  Result (*const take_error_)() = Find<Result()>("hipGetLastError");
  Result (*const stream_device_)(StreamHandle,
                                 int*) = Find<Result(StreamHandle, int*)>("hipStreamGetDevice");
};

}  // namespace

std::unique_ptr<Runtime> LoadHipRuntime() { return std::make_unique<HipRuntime>(); }

}  // namespace libpager::preload
