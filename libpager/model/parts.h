#pragma once

#include <string>

#include "libpager/model/checkpoint.h"

namespace libpager {

// Reads the file at `path`, together with the other parts if it is an index, a shard or a split.
Checkpoint ReadWithOtherParts(const std::string& path);

}  // namespace libpager
