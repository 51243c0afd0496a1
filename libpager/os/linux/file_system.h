#pragma once

#include "libpager/os/descriptor.h"

namespace libpager {

// Whether every write to the file passes through this machine's kernel.
bool IsOnLocalFileSystem(const Descriptor& file);

}  // namespace libpager
