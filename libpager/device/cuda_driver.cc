#include "libpager/device/cuda_driver.h"

#include <algorithm>
#include <array>

#include "libpager/base/error.h"
#include "libpager/os/process.h"

namespace libpager::cuda {
namespace {

constexpr uint64_t kLegacyStream = 1;  // Stream 0 means the legacy stream, as in PyTorch.

template <typename Function>
bool Find(GetProcAddress get, const char* name, int version, Function& function) {
  void* address = nullptr;
  if (get(name, &address, version, kLegacyStream) != kSuccess) address = nullptr;
  function = reinterpret_cast<Function>(address);
  return address != nullptr;
}

}  // namespace

std::string Driver::Describe(const char* call, Result result) const {
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != kSuccess || name == nullptr) name = "an unknown error";
  return Format("{} failed with {} ({})", call, name, result);
}

Driver LoadDriver() {
  const auto get = reinterpret_cast<GetProcAddress>(LoadSymbol("libcuda.so.1", "cuGetProcAddress"));
  Driver driver;
#define PAGER_REQUIRE(name, version, parameters)                            \
  if (!Find(get, #name, version, driver.name)) {                            \
    Fail(PAGER_ERROR_NO_DEVICE, "the CUDA driver does not give {}", #name); \
  }
#define PAGER_WISH(name, version, parameters) Find(get, #name, version, driver.name);
  PAGER_CUDA_REQUIRED(PAGER_REQUIRE)
  PAGER_CUDA_OPTIONAL(PAGER_WISH)
#undef PAGER_REQUIRE
#undef PAGER_WISH
  if (const Result result = driver.cuInit(0); result != kSuccess) {
    Fail(PAGER_ERROR_NO_DEVICE, "{}", driver.Describe("cuInit", result));
  }
  return driver;
}

bool IsSticky(Result result) {
  constexpr std::array kSticky{kDeinitialized,
                               214,
                               220,
                               226,
                               700,
                               702,
                               709,
                               710,
                               714,
                               715,
                               716,
                               717,
                               718,
                               719,
                               721,
                               810,
                               911};
  return std::ranges::find(kSticky, result) != kSticky.end();
}

}  // namespace libpager::cuda
