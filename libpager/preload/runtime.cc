#include "libpager/preload/runtime.h"

#include <absl/cleanup/cleanup.h>

#include <exception>
#include <thread>

#include "libpager/os/clock.h"

namespace libpager::preload {

std::unique_ptr<Runtime> Runtime::Load(Vendor vendor) {
  const bool is_cuda = vendor == Vendor::kCuda;
  Result (*const count_devices)(int*) =
      VendorFunction{vendor, is_cuda ? "cuDeviceGetCount" : "hipGetDeviceCount"};
  int count = 0;
  if (count_devices == nullptr || count_devices(&count) != kSuccess) return nullptr;
  return is_cuda ? LoadCudaRuntime() : LoadHipRuntime();
}

Runtime::Runtime(Vendor vendor) : vendor_(vendor), driver_(LoadDriver()) {
  const auto find = [vendor](const char* cuda, const char* hip) {
    return VendorFunction{vendor, vendor == Vendor::kCuda ? cuda : hip};
  };
  get_device_ = find("cuCtxGetDevice", "hipGetDevice");
  synchronize_stream = find("cuStreamSynchronize", "hipStreamSynchronize");
  copy = find("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync");
  total_memory = find("cuDeviceTotalMem_v2", "hipDeviceTotalMem");
}

std::unique_ptr<gpu::Driver> Runtime::LoadDriver() const {
  return vendor_ == Vendor::kCuda ? gpu::LoadCuda() : gpu::LoadHip();
}

std::optional<int> Runtime::CurrentDevice() const {
  int device = 0;
  return get_device_(&device) == kSuccess ? std::optional(device) : std::nullopt;
}

bool Runtime::WasCreated(Context context) const {
  const Lock lock(mutex_);
  const auto found = contexts_.lower_bound({context, 0});
  return context != nullptr && found != contexts_.end() && found->first == context;
}

Context Runtime::CreatedContext() const {
  const Context current = CurrentContext();
  return WasCreated(current) ? current : nullptr;
}

Owner Runtime::OwnerOf(StreamHandle stream) const {
  const Context context = IsDefaultStream(stream) ? CurrentContext() : ContextOfCreated(stream);
  return {DeviceOf(stream).value_or(0), context, !WasCreated(context)};
}

void Runtime::AddContext(Context context, int device) {
  const Lock lock(mutex_);
  contexts_.emplace(context, device);
}

std::optional<int> Runtime::RemoveContext(Context context) {
  const Lock lock(mutex_);
  const auto found = contexts_.lower_bound({context, 0});
  if (found == contexts_.end() || found->first != context) return {};
  return contexts_.extract(found).value().second;
}

std::set<std::pair<Context, int>> Runtime::Contexts() const {
  const Lock lock(mutex_);
  return contexts_;
}

bool Runtime::IsCapturing(StreamHandle stream) const {
  int status = kCaptureStatusNone;
  return stream != nullptr && driver_->cuStreamIsCapturing(stream, &status).result == kSuccess &&
         status != kCaptureStatusNone;
}

std::optional<Seconds> Runtime::Time(StreamHandle stream, Seconds patience,
                                     absl::FunctionRef<void()> queue,
                                     absl::FunctionRef<void()> wait) const {
  std::array<EventHandle, 2> events{};
  const absl::Cleanup destroy = [&] {
    for (const EventHandle event : events) {
      if (event != nullptr) gpu::Insist([&] { return driver_->cuEventDestroy(event); });
    }
  };
  auto& [start, end] = events;
  bool works = driver_->cuEventCreate(&start, 0).result == kSuccess &&
               driver_->cuEventCreate(&end, 0).result == kSuccess &&
               driver_->cuEventRecord(start, stream).result == kSuccess;
  queue();
  works = works && driver_->cuEventRecord(end, stream).result == kSuccess;
  wait();
  if (!works) return {};
  for (const auto since = Clock::now(); driver_->cuEventQuery(end).result == kNotReady;) {
    if (Clock::now() - since > patience) return {};
    std::this_thread::yield();
  }
  float milliseconds = 0;
  if (driver_->cuEventElapsedTime(&milliseconds, start, end).result != kSuccess) return {};
  return Seconds(milliseconds / 1e3);
}

Discreet::Discreet(const Runtime& runtime)
    : runtime_(runtime),
      had_error_(runtime.HasLastError()),
      exceptions_(std::uncaught_exceptions()),
      changed_mode_(runtime.driver().cuThreadExchangeStreamCaptureMode(&capture_mode_).result ==
                    kSuccess) {}

// A call that is refused may keep the driver's error, as it would without the shim.
Discreet::~Discreet() {
  if (changed_mode_) runtime_.driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
  if (!had_error_ && std::uncaught_exceptions() == exceptions_) runtime_.ClearLastError();
}

}  // namespace libpager::preload
