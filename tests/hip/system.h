// All that the HIP runtime for tests asks of the operating system. Each has a folder.
#pragma once

#include <cstdint>
#include <string>

namespace libpager::hip {

// A symbol of the CUDA driver, or of this library; or null. They pass any hook that is preloaded: a
// real HIP runtime makes no CUDA call for one to see.
void* FindInCuda(const char* name);
void* FindHere(const char* name);

// Has the system say, if it can, that the firmware has set that much aside for an APU. Returns the
// PCI address to give for it.
std::string SetAside(const std::string& pci_address, uint64_t bytes);

}  // namespace libpager::hip
