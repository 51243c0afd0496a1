#pragma once

#include <cstdint>

namespace libpager {

// The cores that this process may run on.
unsigned UsableCores();

// Differs between a process and its forked child, in which our threads do not exist.
uint32_t ForkGeneration();

// Finds `symbol` in the shared library `soname`, which stays loaded for good: drivers do not
// survive being unloaded. Throws PAGER_ERROR_NO_DEVICE if either is missing.
void* LoadSymbol(const char* soname, const char* symbol);

}  // namespace libpager
