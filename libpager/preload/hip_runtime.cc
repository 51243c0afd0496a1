#include "libpager/preload/runtime.h"

namespace libpager::preload {
namespace {

class HipRuntime final : public Runtime {
 public:
  HipRuntime() : Runtime(Vendor::kHip) {}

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
  Result (*const set_device_)(int) = Find("hipSetDevice");
  Result (*const synchronize_)() = Find("hipDeviceSynchronize");
  Result (*const peek_error_)() = Find("hipPeekAtLastError");
  Result (*const take_error_)() = Find("hipGetLastError");
  Result (*const stream_device_)(StreamHandle, int*) = Find("hipStreamGetDevice");
};

}  // namespace

std::unique_ptr<Runtime> LoadHipRuntime() { return std::make_unique<HipRuntime>(); }

}  // namespace libpager::preload
