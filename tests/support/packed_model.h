#pragma once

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
      : TestModel(Sizes(granularity), adjust, granularity > kTileBytes ? 7 : 1) {}

  static Bytes PageFor(Bytes granularity) { return std::max(granularity, 64 * kKiB); }
  static std::vector<Bytes> Sizes(Bytes granularity) { return RaggedSizes(PageFor(granularity)); }
};

// A model of about 150 pages that packs well, and its cache. Weights end inside tiles and pages.
class PackedModel : public TestModel {
 public:
  explicit PackedModel(Bytes granularity)
      : TestModel(
            Sizes(granularity),
            [](uint32_t id, pager_tensor& tensor, const std::string&) {
              tensor.tail_padding = id % 8 == 3 ? kPadding : 0;
            },
            Mask(granularity)),
        page(PageFor(granularity)) {
    const auto file = std::make_shared<const File>(path);
    Manifest manifest;
    for (const std::string& content : contents) {
      const std::string name = std::to_string(manifest.tensors().size());
      manifest.Add(
          {.name = name, .bytes = content.size(), .origin = FileExtent{file, 8 + manifest.bytes()}},
          name);
    }
    cache = WriteCaches(manifest).files.at(0);
    for (uint32_t id = 3; id < size(); id += 8) contents[id].append(kPadding, '\0');
  }

  const Bytes page;
  std::string cache;

  // Pages then pack to about 0.4.
  static char Mask(Bytes granularity) { return granularity > kTileBytes ? 7 : 1; }
  static Bytes PageFor(Bytes granularity) { return std::max(granularity, 32 * kKiB); }

  static std::vector<Bytes> Sizes(Bytes granularity) { return RaggedSizes(PageFor(granularity)); }

 private:
  static constexpr Bytes kPadding = 200;

  const ScopedVariable caches_{"XDG_CACHE_HOME", std::filesystem::path(path).parent_path()};
};

}  // namespace libpager::test
