#pragma once

#include "libpager/device/device.h"

namespace libpager {

// Throws PAGER_ERROR_NO_DEVICE, with the reason, if the GPU is not there or cannot page.
std::unique_ptr<Device> OpenCudaDevice(std::optional<int> ordinal, void* context, Log& log);

}  // namespace libpager
