#pragma once

#include <optional>
#include <vector>

#include "libpager/model/manifest.h"
#include "libpager/pack/cache_format.h"

namespace libpager {

// The packed copy of one file of a model. What throws here says why it cannot be used.
class Cache {
 public:
  // Nothing if there is none. It reads only the directory, and so vouches for no tile.
  static std::optional<Cache> Open(const std::shared_ptr<const File>& model);

  const std::shared_ptr<const File>& file() const { return file_; }

  // The blocks that hold these bytes of the model's file. None unless they hold them all.
  std::span<const CachedBlock> Covering(Bytes offset, Bytes bytes) const;

 private:
  Cache(std::shared_ptr<const File> file, std::vector<CachedBlock> blocks)
      : file_(std::move(file)), blocks_(std::move(blocks)) {}

  std::shared_ptr<const File> file_;
  std::vector<CachedBlock> blocks_;
};

// Whether the model has a cache, and none that is plainly of no use.
bool HasPackedCache(const Manifest& model);

}  // namespace libpager
