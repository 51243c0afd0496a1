#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <functional>

#include "libpager/base/error.h"
#include "libpager/device/driver.h"
#include "libpager/device/hip_abi.h"
#include "libpager/device/kernels.h"
#include "libpager/os/amd_gpu.h"
#include "libpager/os/drivers.h"

namespace libpager::gpu {
namespace {

class HipDriver final : public Driver {
 public:
  HipDriver() : Driver(HipLibrary().Load()) {
    const auto set = [](auto& entry, void* address, const char* name) {
      entry = {reinterpret_cast<decltype(entry.function)>(address), name};
    };
#define PAGER_HIP_REQUIRE(name, version, parameters, hip_name) \
  set(name, library().Require(#hip_name), #hip_name);
#define PAGER_HIP_WISH(name, version, parameters, hip_name) \
  set(name, library().Find(#hip_name), #hip_name);
#define PAGER_HIP_OWN(name, result, parameters) \
  name = reinterpret_cast<decltype(name)>(library().Require(#name));
    PAGER_GPU_REQUIRED(PAGER_HIP_REQUIRE)
    PAGER_GPU_OPTIONAL(PAGER_HIP_WISH)
    PAGER_HIP_ONLY(PAGER_HIP_OWN)
    Require(cuInit(0));
    Require(cuDriverGetVersion(&version_));
  }

  const char* name() const override { return "hip"; }
  const void* kernels() const override { return kAmdKernels; }

  std::string Version() const override {
    return Format("{}.{}", version_ / hip::Version(1, 0),
                  version_ % hip::Version(1, 0) / hip::Version(0, 1));
  }

  // As rocminfo prints it. Every card that has none says "XX", so those go by their PCI address.
  std::string UuidOf(int ordinal) const override {
    const int device = FindDevice(ordinal);
    const auto is_digit = [](unsigned char c) { return std::isxdigit(c) != 0; };
    Uuid uuid{};
    Require(cuDeviceGetUuid(&uuid, device));
    std::string text(std::begin(uuid.bytes), std::end(uuid.bytes));
    if (!std::ranges::all_of(text, is_digit)) {
      text = PciAddressOf(device);
      std::ranges::replace_if(text, std::not_fn(is_digit), '-');
    }
    return "GPU-" + text;
  }

  bool LosesDevice(Result result) const override {
    return result != hip::kUnknownStream && IsSticky(result);
  }

  int Bind(std::optional<int> ordinal, Context own) override {
    if (own != nullptr) Fail(PAGER_ERROR_INVALID_ARGUMENT, "a HIP device takes no context");
    if (!ordinal) Require({"hipGetDevice", hipGetDevice(&ordinal.emplace())});
    return device_ = FindDevice(*ordinal);
  }

  Claims ReadClaims() const override {
    Claims claims{.distrusts_aliases = "aliases are reported to be incoherent on some AMD cards",
                  .knows_granularity = version_ >= hip::kFirstWithOurProperties,
                  // The minimum is 4 KiB, which costs the device its large pages.
                  .granularity_kind = kGranularityRecommended,
                  // It ignores the flag for read-only memory. If it refuses, reads are staged.
                  .registers_files = version_ >= hip::Version(6, 0),
                  .is_integrated = Attribute(hip::kAttributeIntegrated, device_),
                  .memory_type_host = hip::MemoryTypeHost(version_)};
    if (claims.is_integrated) claims.set_aside = ReadAmdVram(PciAddressOf(device_));
    if (version_ < hip::kFirstWithVirtualMemory) {
      claims.lacks_virtual_memory = Format("ROCm has it from 6.1 on, and this is {}", Version());
    } else if (!Attribute(hip::kAttributeVirtualMemory, device_)) {
      claims.lacks_virtual_memory = "the driver reports none";
    }
    return claims;
  }

  Visit Enter() const override {
    Visit visit{.had_error = hipPeekAtLastError() != kSuccess};
    int current = 0;
    visit.entering = {"hipGetDevice", hipGetDevice(&current)};
    if (visit.entering.result != kSuccess || current == device_) return visit;
    visit.entering = {"hipSetDevice", hipSetDevice(device_)};
    if (visit.entering.result == kSuccess) visit.came_from = current;
    return visit;
  }

 private:
  std::string PciAddressOf(int device) const {
    std::array<char, 32> address{};
    Require(
        {"hipDeviceGetPCIBusId", hipDeviceGetPCIBusId(address.data(), address.size() - 1, device)});
    return address.data();
  }

  // A system that has WDDM runs every AMD card under it, whether or not HIP names the adapter.
  std::optional<wddm::Luid> ReadLuid(int device) const override {
    constexpr const char* kCall = "hipGetDevicePropertiesR0600";
    const auto read = reinterpret_cast<hip::GetDeviceProperties>(library().Find(kCall));
    if (read == nullptr) return wddm::Luid{};
    hip::DeviceProperties properties{};
    Require({kCall, read(&properties, device)});
    const auto luid = std::bit_cast<wddm::Luid>(properties.luid);
    if (luid == wddm::Luid{} && VideoAdapter::AnswersForItself(library())) return {};
    return luid;
  }

  // A failure of ours, even "not ready", would be found by the program's next check of a launch.
  void Leave(const Visit& visit, Result result) const override {
    if (visit.came_from) Insist([&] { return Outcome{.result = hipSetDevice(*visit.came_from)}; });
    if (result != kSuccess && !visit.had_error) hipGetLastError();
  }

  const char* NameOfError(Result result) const override { return hipGetErrorName(result); }

  // NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declarator.
#define PAGER_HIP_DECLARE(name, result, parameters) result(*name) parameters = nullptr;
  PAGER_HIP_ONLY(PAGER_HIP_DECLARE)
  int version_ = 0;
  int device_ = 0;
};

}  // namespace

std::unique_ptr<Driver> LoadHip() { return std::make_unique<HipDriver>(); }

bool HasHip() { return HipLibrary().IsLoaded(); }

}  // namespace libpager::gpu
