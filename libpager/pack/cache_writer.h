#pragma once

#include <functional>
#include <map>

#include "libpager/model/manifest.h"
#include "libpager/pack/block.h"

namespace libpager {

struct Packing {
  std::map<std::string, PackedSize> by_dtype;
  std::vector<std::string> files;
  Bytes file_bytes = 0;
};

// Writes the cache of each of the model's files, on all cores. Each appears whole or not at all,
// and one that would save nothing is left out.
// `progress` is told how many of the model's bytes are done, by one thread at a time.
Packing WriteCaches(const Manifest& manifest, const std::function<void(Bytes)>& progress = {});

}  // namespace libpager
