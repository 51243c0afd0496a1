// What Linux says of the machine's memory, in the tree at `root`.
#pragma once

#include <filesystem>

#include "libpager/os/host_memory.h"

namespace libpager {

// Available RAM, under the limits of this process's cgroup (v1 or v2) and of its ancestors.
HostMemory ReadHostMemory(const std::filesystem::path& root);

Bytes ReadAmdVram(const std::string& pci_address, const std::filesystem::path& root);

}  // namespace libpager
