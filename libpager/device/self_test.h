#pragma once

#include "libpager/device/device.h"
#include "libpager/device/driver.h"

namespace libpager {

struct PathChoice {
  MemoryPath path{};
  std::string reason;        // Why it is no better.
  bool found_fault = false;  // The driver does not do what it claims.
  std::optional<MappingTimes> times;
};

// The best memory path that the driver claims and that works when it is tried. Under WDDM, whose
// costs nobody has measured, it must also be quick enough. A path that the options force is refused
// only if it fails or gives wrong bytes.
PathChoice ChooseMemoryPath(Device& device, const gpu::Claims& claims, const Options& options);

}  // namespace libpager
