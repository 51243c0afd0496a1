#pragma once

#include <string>

#include "libpager/base/units.h"

namespace libpager {

// The memory that an AMD GPU has to itself: on an APU, what the firmware has set aside, and the
// system does not count as RAM. 0 if that cannot be read.
Bytes ReadAmdVram(const std::string& pci_address);

}  // namespace libpager
