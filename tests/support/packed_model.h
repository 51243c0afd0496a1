#pragma once

#include "libpager/api/handles.h"
#include "libpager/device/unpack.h"
#include "libpager/pack/cache_writer.h"
#include "tests/support/rig.h"

namespace libpager::test {

inline std::vector<Bytes> RaggedSizes(Bytes page) {
  std::vector<Bytes> sizes(60);
  for (size_t id = 0; id < sizes.size(); ++id) sizes[id] = (2 + id % 2) * page + id * 33;
  return sizes;
}

// A model of about 150 pages that can pack itself. For that a tile must lie in one weight and page.
struct PackableModel : TestModel {
  explicit PackableModel(Bytes granularity, const Adjust& adjust = {})
      : TestModel(Sizes(granularity), adjust, Mask(granularity)) {}

  // Pages then pack to about 0.4.
  static char Mask(Bytes granularity) { return granularity > kTileBytes ? 7 : 1; }
  static Bytes PageFor(Bytes granularity) { return std::max(granularity, 64 * kKiB); }
  static std::vector<Bytes> Sizes(Bytes granularity) { return RaggedSizes(PageFor(granularity)); }
};

// The same with its packed cache. Some of its tensors are padded.
class CachedModel : public PackableModel {
 public:
  explicit CachedModel(Bytes granularity)
      : PackableModel(granularity, [](uint32_t id, pager_tensor& tensor, const std::string&) {
          tensor.tail_padding = id % 8 == 3 ? kPadding : 0;
        }) {
    cache = WriteCaches(*model.get()->manifest).files.at(0);
    for (uint32_t id = 3; id < size(); id += 8) contents[id].append(kPadding, '\0');
  }

  std::string cache;

 private:
  static constexpr Bytes kPadding = 200;

  const ScopedVariable caches_{"XDG_CACHE_HOME", FolderOf(path)};
};

}  // namespace libpager::test
