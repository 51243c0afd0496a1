#include "libpager/device/device.h"

#include "libpager/base/error.h"

namespace libpager {

void Device::ThrowLoss() const {
  const Lock lock(loss_mutex_);
  Fail(PAGER_ERROR_DEVICE_LOST, "device lost: {}", loss_cause_);
}

void Device::Lose(const std::string& cause) {
  const Lock lock(loss_mutex_);
  if (!lost()) loss_cause_ = cause;
  lost_.store(true, std::memory_order_release);
  Fail(PAGER_ERROR_DEVICE_LOST, "device lost: {}", loss_cause_);
}

}  // namespace libpager
