#include "libpager/device/device.h"

#include <charconv>

#include "libpager/base/error.h"
#include "libpager/device/cuda_device.h"
#include "libpager/device/host_device.h"

namespace libpager {

void Device::ThrowIfLost() const {
  if (!lost()) return;
  const Lock lock(loss_mutex_);
  Fail(PAGER_ERROR_DEVICE_LOST, "device lost: {}", loss_cause_);
}

void Device::Lose(const std::string& cause) {
  const Lock lock(loss_mutex_);
  if (!lost()) loss_cause_ = cause;
  lost_.store(true, std::memory_order_release);
  Fail(PAGER_ERROR_DEVICE_LOST, "device lost: {}", loss_cause_);
}

std::unique_ptr<Device> OpenDevice(const std::string& name, void* context, Log& log) {
  if (name == "host" || name == "cpu") {
    if (context != nullptr) Fail(PAGER_ERROR_INVALID_ARGUMENT, "the host device takes no context");
    return std::make_unique<HostDevice>("the CPU and its RAM");
  }
  if (name == "auto" && context == nullptr) {
    try {
      return OpenCudaDevice({}, nullptr, log);
    } catch (const Error& error) {
      if (error.status() != PAGER_ERROR_NO_DEVICE) throw;
      log.Info(Format("no GPU, so using the host device: {}", error.what()));
      return std::make_unique<HostDevice>(Format("no GPU was found: {}", error.what()));
    }
  }
  std::optional<int> ordinal;
  if (name != "auto" && name != "cuda") {
    constexpr std::string_view kPrefix = "cuda:";
    const char* end = name.data() + name.size();
    int number = -1;
    if (!name.starts_with(kPrefix) ||
        std::from_chars(name.data() + kPrefix.size(), end, number).ptr != end || number < 0) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not a device; use auto, host or cuda:N",
           Printable(name));
    }
    ordinal = number;
  }
  try {
    return OpenCudaDevice(ordinal, context, log);
  } catch (const Error& error) {
    Fail(error.status(), "cannot use device {}: {}", name, error.what());
  }
}

}  // namespace libpager
