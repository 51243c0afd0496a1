#include "libpager/base/error.h"
#include "libpager/device/driver.h"
#include "libpager/device/kernels.h"
#include "libpager/os/drivers.h"

namespace libpager::gpu {
namespace {

constexpr uint64_t kLegacyStream = 1;  // Stream 0 means the legacy stream, as in PyTorch.

// Calls run in the caller's own context, or in the device's primary one.
class CudaDriver final : public Driver {
 public:
  CudaDriver() : Driver(CudaLibrary().Load()) {
    const auto get = reinterpret_cast<GetProcAddress>(library().Require("cuGetProcAddress"));
    const auto find = [get](auto& entry, const char* name, int version) {
      void* address = nullptr;
      if (get(name, &address, version, kLegacyStream) != kSuccess) address = nullptr;
      entry = {reinterpret_cast<decltype(entry.function)>(address), name};
      return address != nullptr;
    };
#define PAGER_CUDA_REQUIRE(name, version, parameters, hip_name) \
  if (!find(name, #name, version))                              \
    Fail(PAGER_ERROR_NO_DEVICE, "the CUDA driver does not give {}", #name);
#define PAGER_CUDA_WISH(name, version, parameters, hip_name) find(name, #name, version);
    PAGER_GPU_REQUIRED(PAGER_CUDA_REQUIRE)
    PAGER_GPU_SHARING(PAGER_CUDA_REQUIRE)
    PAGER_CUDA_ONLY(PAGER_CUDA_REQUIRE)
    PAGER_GPU_OPTIONAL(PAGER_CUDA_WISH)
    PAGER_CUDA_WDDM(PAGER_CUDA_WISH)
    Require(cuInit(0));
  }

  ~CudaDriver() override {
    if (retained_) Insist([&] { return cuDevicePrimaryCtxRelease(device_); });
  }

  const char* name() const override { return "cuda"; }
  const void* kernels() const override { return kPtxKernels; }

  std::string Version() const override {
    int version = 0;
    Require(cuDriverGetVersion(&version));
    return Format("{}.{}", version / 1000, version % 1000 / 10);
  }

  // As nvidia-smi prints it.
  std::string UuidOf(int ordinal) const override {
    Uuid uuid{};
    Require(cuDeviceGetUuid(&uuid, FindDevice(ordinal)));
    std::string text = "GPU-";
    for (size_t i = 0; i < std::size(uuid.bytes); ++i) {
      text += Format("{}{:02x}", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", uuid.bytes[i]);
    }
    return text;
  }

  int Bind(std::optional<int> ordinal, Context own) override {
    const int named = device_ = FindDevice(ordinal.value_or(0));
    context_ = own;
    if (own != nullptr) {
      Require(Run([&] { return cuCtxGetDevice(&device_); }));
      if (ordinal && device_ != named) {
        Fail(PAGER_ERROR_INVALID_ARGUMENT, "the context belongs to cuda:{}", device_);
      }
      return device_;
    }
    Context current = nullptr;
    Require(cuCtxGetCurrent(&current));
    if (!ordinal && current != nullptr) Require(cuCtxGetDevice(&device_));
    Require(cuDevicePrimaryCtxRetain(&context_, device_));
    retained_ = true;
    return device_;
  }

  Claims ReadClaims() const override {
    return {.lacks_virtual_memory =
                Attribute(kAttributeVirtualMemory, device_) ? "" : "the driver reports none",
            .registers_files = Attribute(kAttributeReadOnlyRegistration, device_),
            .registers_memory = Attribute(kAttributeRegistration, device_),
            .shares_memory = Attribute(kAttributeSharesByDescriptor, device_),
            .is_integrated = Attribute(kAttributeIntegrated, device_),
            .counts_page_cache = true,
            .streams_know_context = true};
  }

  Visit Enter() const override {
    Context current = nullptr;
    if (cuCtxGetCurrent(&current).result == kSuccess && current == context_) return {};
    const Outcome pushed = cuCtxPushCurrent(context_);
    return {pushed, pushed.result == kSuccess ? std::optional(0) : std::nullopt};
  }

 private:
  void Leave(const Visit& visit, Result /*result*/) const override {
    Context popped = nullptr;
    if (visit.came_from) Insist([&] { return cuCtxPopCurrent(&popped); });
  }

  const char* NameOfError(Result result) const override {
    const char* error = nullptr;
    return cuGetErrorName(result, &error).result == kSuccess ? error : nullptr;
  }

  // A card in TCC mode is no display adapter, and behaves as it would on Linux.
  std::optional<wddm::Luid> ReadLuid(int device) const override {
    if (Attribute(kAttributeTcc, device)) return {};
    wddm::Luid luid;
    unsigned nodes = 0;
    if (cuDeviceGetLuid.function == nullptr) return luid;
    const Result result = cuDeviceGetLuid(reinterpret_cast<char*>(&luid), &nodes, device).result;
    if (result == kNotSupported) return {};
    return result == kSuccess ? luid : wddm::Luid{};
  }

  PAGER_CUDA_ONLY(PAGER_DECLARE)
  PAGER_CUDA_WDDM(PAGER_DECLARE)
  Context context_ = nullptr;
  int device_ = 0;
  bool retained_ = false;
};

}  // namespace

std::unique_ptr<Driver> LoadCuda() { return std::make_unique<CudaDriver>(); }

bool HasCuda() { return CudaLibrary().IsLoaded(); }

}  // namespace libpager::gpu
