#pragma once

#include <string>

#include "libpager/model/manifest.h"

namespace libpager {

// Reads the headers of the model at `path`: a safetensors or GGUF file, one part of a sharded or
// split one, an index, or a folder. Weights are numbered in their guessed order of use.
Manifest OpenModel(const std::string& path);

}  // namespace libpager
