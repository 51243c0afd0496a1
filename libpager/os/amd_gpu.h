#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "libpager/base/units.h"

namespace libpager {

// The memory that an AMD GPU has to itself: on an APU, what the firmware has set aside, and Linux
// does not count as RAM. 0 if that cannot be read.
inline Bytes ReadAmdVram(const std::string& pci_address, const std::filesystem::path& root = "/") {
  Bytes bytes = 0;
  std::ifstream(root / "sys/bus/pci/devices" / pci_address / "mem_info_vram_total") >> bytes;
  return bytes;
}

}  // namespace libpager
