#include "libpager/preload/workbench.h"

#include <numeric>

#include "libpager/device/gpu_device.h"

namespace libpager::preload {
namespace {

constexpr uint32_t kSumsPerChecksum = 128;  // Thread blocks: enough to fill a large card.
constexpr size_t kMostChecksums = 1024;

Options OptionsFor(Context context) {
  return WithEnvironment({.context = context, .joins_shim = false});
}

}  // namespace

Workbench::Workbench(const Runtime& runtime, int device, Log& log)
    : runtime_(runtime),
      log_(log),
      options_(OptionsFor(runtime.FindContext(device))),
      created_context_(options_.context == runtime.CreatedContext() ? options_.context : nullptr),
      device_(Open(device)),
      events_(*device_),
      stream_(device_->CreateStream(NullStream::kIndependent)),
      may_have_kernel_(options_.kernels) {
  Within([&] { context_ = runtime.CurrentContext(); });
}

std::unique_ptr<Device> Workbench::Open(int device) {
  std::unique_ptr<gpu::Driver> driver = runtime_.LoadAnotherDriver();
  bound_driver_ = driver.get();
  return OpenGpu(std::move(driver), device, options_, log_);
}

void Workbench::Within(const std::function<void()>& work) const {
  std::exception_ptr error;
  const gpu::Outcome entering = bound_driver_->Run([&] {
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    return gpu::Outcome{};
  });
  if (error) std::rethrow_exception(error);
  Require(entering.result);
}

bool Workbench::IsCurrent() const {
  return runtime_.vendor() == Vendor::kHip ? runtime_.CurrentDevice() == device_->info().ordinal
                                           : runtime_.CurrentContext() == context_;
}

void Workbench::Copy(Address to, Address from, Bytes bytes) {
  Require(runtime_.copy(to, from, bytes, reinterpret_cast<StreamHandle>(stream_)));
}

bool Workbench::LoadKernel() {
  if (sums_ != nullptr || !may_have_kernel_) return may_have_kernel_;
  try {
    device_->LoadKernels();
    sums_ = reinterpret_cast<ChecksumWord*>(
        device_->AllocatePinned(kMostChecksums * kSumsPerChecksum * sizeof(ChecksumWord)));
  } catch (const Error& error) {
    log_.Info(Format("every slice that moves out is copied: {}", error.what()));
    may_have_kernel_ = false;
  }
  return may_have_kernel_;
}

bool Workbench::QueueChecksum(Address address, Bytes bytes) {
  if (queued_sums_ == kMostChecksums || !LoadKernel()) return false;
  auto* sums = reinterpret_cast<std::byte*>(sums_ + queued_sums_ * kSumsPerChecksum);
  device_->LaunchChecksum(
      stream_, {.address = address, .bytes = bytes, .sums = device_->AddressOfPinned(sums)},
      kSumsPerChecksum);
  ++queued_sums_;
  return true;
}

std::vector<ChecksumWord> Workbench::Finish() {
  std::vector<ChecksumWord> checksums(std::exchange(queued_sums_, 0));
  const auto wait = [&] {
    return gpu::Outcome{.result =
                            runtime_.synchronize_stream(reinterpret_cast<StreamHandle>(stream_))};
  };
  Require(gpu::Insist(wait).result);
  for (size_t next = 0; next < checksums.size(); ++next) {
    const ChecksumWord* sums = sums_ + next * kSumsPerChecksum;
    checksums[next] = std::accumulate(sums, sums + kSumsPerChecksum, ChecksumWord{0});
  }
  return checksums;
}

}  // namespace libpager::preload
