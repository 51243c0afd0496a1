#include "libpager/experts/expert_packer.h"

#include <cstring>

#include "libpager/pack/page_index.h"
#include "libpager/transfer/recipe.h"

namespace libpager {

ExpertPacker::ExpertPacker(Link& link, Bytes largest)
    : link_(link), raw_(link, largest), packed_(link, largest), stream_(link.device()) {}

std::vector<std::byte> ExpertPacker::Pack(const Tensor& tensor, const pager_range& range) {
  if (range.bytes < kTileBytes || range.bytes > PageIndex::kLargestPage) return {};
  const std::span raw(raw_.data(), range.bytes);
  ReadOrigin(tensor.origin, range.offset, raw);
  PageIndex index;
  std::vector<std::byte> tiles;
  std::vector<std::byte> stored;
  for (Bytes done = 0; done < raw.size(); done += kBlockBytes) {
    const auto block = raw.subspan(done, std::min(kBlockBytes, raw.size() - done));
    index.Add(PackBlock(block, CodedWidth(tensor.dtype), stored), 0, block.size(), done);
    tiles.insert(tiles.end(), stored.begin(), stored.end());
  }
  if (!Shrinks({range.bytes, index.bytes_with_tiles()})) return {};
  std::vector<std::byte> packed(index.bytes());
  index.Write(packed.data());
  packed.insert(packed.end(), tiles.begin(), tiles.end());
  if (!Decodes(packed, index.tiles(), range.bytes)) packed.clear();
  return packed;
}

bool ExpertPacker::Decodes(std::span<const std::byte> packed, size_t tiles, Bytes bytes) {
  Device& device = link_.device();
  std::memcpy(packed_.data(), packed.data(), packed.size());
  device.LaunchCodec(stream_.get(), Codec::kVerify,
                     {device.AddressOfPinned(packed_.data()), packed.size(),
                      device.AddressOfPinned(raw_.data()), bytes, tiles});
  link_.Wait(*link_.events().Record(stream_.get()));
  return reinterpret_cast<const PackTally*>(packed_.data())[tiles].verified == tiles;
}

}  // namespace libpager
