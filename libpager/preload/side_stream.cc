#include "libpager/preload/side_stream.h"

#include <algorithm>
#include <random>

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"
#include "libpager/device/fingerprint_on_host.h"
#include "libpager/device/gpu_device.h"

namespace libpager::preload {
namespace {

constexpr unsigned kBlocks = 128;  // Enough to fill a large card.
constexpr size_t kSharesOfEach = size_t{kBlocks} * kFingerprintPoints;
constexpr size_t kMostQueued = 1024;

// The program never sees it, so what the program writes cannot depend on it.
const std::array<FingerprintPoint, kFingerprintPoints>& SecretKey() {
  static const auto key = [] {
    std::random_device entropy;
    std::uniform_int_distribution<Residue> draw(0, kFingerprintPrime - 1);
    std::array<FingerprintPoint, kFingerprintPoints> points{};
    for (FingerprintPoint& point : points) point = {draw(entropy), draw(entropy), draw(entropy)};
    return points;
  }();
  return key;
}

}  // namespace

SideStream::SideStream(const Runtime& runtime, int device, Log& log)
    : runtime_(runtime),
      log_(log),
      options_(WithEnvironment({.context = runtime.FindContext(device), .joins_shim = false})),
      created_context_(options_.context == runtime.CreatedContext() ? options_.context : nullptr),
      device_(Open(device)),
      events_(*device_),
      stream_(device_->CreateStream(NullStream::kIndependent)) {
  Within([&] { context_ = runtime.CurrentContext(); });
}

std::unique_ptr<Device> SideStream::Open(int device) {
  std::unique_ptr<gpu::Driver> driver = runtime_.LoadDriver();
  bound_driver_ = driver.get();
  return OpenGpu(std::move(driver), device, options_, log_);
}

void SideStream::Within(absl::FunctionRef<void()> work) const {
  Require(bound_driver_->Run([&] {
    work();
    return gpu::Outcome{};
  }));
}

bool SideStream::IsCurrent() const {
  return runtime_.vendor() == Vendor::kHip ? runtime_.CurrentDevice() == device_->info().ordinal
                                           : runtime_.CurrentContext() == context_;
}

void SideStream::Copy(Address to, Address from, Bytes bytes) {
  Require(runtime_.copy(to, from, bytes, handle()));
}

FingerprintJob SideStream::JobFor(Address address, Bytes bytes, unsigned blocks, Residue* shares) {
  FingerprintJob job{.address = address,
                     .bytes = bytes,
                     .shares = device_->AddressOfPinned(reinterpret_cast<std::byte*>(shares)),
                     .blocks = blocks};
  std::ranges::copy(SecretKey(), job.key);
  return job;
}

Result SideStream::Launch(FingerprintJob job) {
  void* arguments = &job;
  return runtime_.driver()
      .cuLaunchKernel(kernel_, static_cast<unsigned>(job.blocks), 1, 1, kFingerprintThreads, 1, 1,
                      0, handle(), &arguments, nullptr)
      .result;
}

// A kernel that the driver has compiled wrongly could call any two contents the same.
bool SideStream::KernelAgreesWithHost() {
  constexpr unsigned kTestedBlocks = 2;
  std::vector<uint64_t> pairs(5 * size_t{kFingerprintThreads} + 1);  // It ends inside a round.
  std::ranges::generate(pairs, std::mt19937_64(SecretKey()[0].word));
  Residue* const input = shares_ + kSharesOfEach;
  std::ranges::copy(pairs, input);
  const FingerprintJob job = JobFor(device_->AddressOfPinned(reinterpret_cast<std::byte*>(input)),
                                    std::span(pairs).size_bytes(), kTestedBlocks, shares_);
  Require(Launch(job));
  Require(runtime_.synchronize_stream(handle()));
  const std::vector<Residue> expected = FingerprintOnHost(job, pairs);
  return std::equal(expected.begin(), expected.end(), shares_);
}

bool SideStream::LoadKernel() {
  if (kernel_ != nullptr || !may_run_kernel_) return may_run_kernel_;
  may_run_kernel_ = false;
  const gpu::Driver& driver = runtime_.driver();
  try {
    Module module = nullptr;
    Require(driver.cuModuleLoadData(&module, driver.kernels()));
    Require(driver.cuModuleGetFunction(&kernel_, module, "pager_fingerprint"));
    shares_ = reinterpret_cast<Residue*>(
        device_->AllocatePinned(kMostQueued * kSharesOfEach * sizeof(Residue)));
    may_run_kernel_ = KernelAgreesWithHost();
    if (!may_run_kernel_)
      log_.Warn("every slice that moves out is copied: the device hashes wrongly");
  } catch (const Refusal& refusal) {
    log_.Info(Format("every slice that moves out is copied: {}",
                     driver.Describe({"starting the kernel", refusal.result})));
  } catch (const Error& error) {
    log_.Info(Format("every slice that moves out is copied: {}", error.what()));
  }
  return may_run_kernel_;
}

bool SideStream::QueueFingerprint(Address address, Bytes bytes) {
  if (queued_ == kMostQueued || !LoadKernel()) return false;
  if (Launch(JobFor(address, bytes, kBlocks, shares_ + queued_ * kSharesOfEach)) != kSuccess)
    return false;
  ++queued_;
  return true;
}

std::vector<Fingerprint> SideStream::Finish() {
  const auto wait = [&] { return gpu::Outcome{.result = runtime_.synchronize_stream(handle())}; };
  const size_t queued = std::exchange(queued_, 0);
  if (Keeps(Ordering::kShimLaunchAfterCopies)) Require(gpu::Insist(wait));
  std::vector<Fingerprint> fingerprints(queued);
  const Residue* share = shares_;
  for (Fingerprint& fingerprint : fingerprints) {
    for (unsigned block = 0; block < kBlocks; ++block) {
      for (unsigned point = 0; point < kFingerprintPoints; ++point)
        fingerprint[point] = MultiplyAdd(fingerprint[point], SecretKey()[point].block, *share++);
    }
  }
  return fingerprints;
}

}  // namespace libpager::preload
