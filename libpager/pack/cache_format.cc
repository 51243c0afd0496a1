#include "libpager/pack/cache_format.h"

#include <algorithm>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr Bytes kLongestPath = 32 * kKiB;

void RequireSound(bool is_sound) {
  if (!is_sound) Fail(PAGER_ERROR_BAD_FILE, "is damaged");
}

CacheHeader ReadHeader(const File& cache) {
  CacheHeader header;
  RequireSound(cache.size() >= sizeof header);
  cache.Read(0, std::as_writable_bytes(std::span(&header, 1)));
  RequireSound(header.magic == CacheHeader::kMagic);
  if (header.version > CacheHeader::kVersion) {
    Fail(PAGER_ERROR_BAD_FILE, "is from a newer libpager (format {}; this one reads {})",
         header.version, CacheHeader::kVersion);
  }
  RequireSound(header.checksum == header.Sum() &&
               header.block_count <= (cache.size() - sizeof header) / sizeof(CachedBlock));
  return header;
}

}  // namespace

CacheDirectory CacheDirectory::Read(const File& cache) {
  const CacheHeader header = ReadHeader(cache);
  CacheDirectory directory{header.model_file_bytes, "",
                           std::vector<CachedBlock>(header.block_count)};
  const std::span blocks = std::as_writable_bytes(std::span(directory.blocks));
  const Bytes path_end = cache.size() - blocks.size();
  cache.Read(path_end, blocks);
  Bytes model_end = 0;
  Bytes tiles_end = sizeof header;
  for (const CachedBlock& block : directory.blocks) {
    RequireSound(block.coding.IsSound() && block.cache_offset == tiles_end &&
                 block.model_offset >= model_end &&
                 block.model_offset <= Less(header.model_file_bytes, block.coding.raw_bytes));
    model_end = block.model_end();
    tiles_end += block.coding.stored_bytes();
  }
  RequireSound(tiles_end <= path_end && path_end - tiles_end <= kLongestPath);
  directory.model_path.resize(path_end - tiles_end);
  cache.Read(tiles_end, std::as_writable_bytes(std::span(directory.model_path)));
  RequireSound(SumOf(directory.Tail()) == header.directory_checksum);
  return directory;
}

std::vector<std::byte> CacheDirectory::Tail() const {
  const std::span path = std::as_bytes(std::span(model_path));
  std::vector<std::byte> tail(path.size() + blocks.size() * sizeof(CachedBlock));
  std::ranges::copy(std::as_bytes(std::span(blocks)), std::ranges::copy(path, tail.begin()).out);
  return tail;
}

CacheHeader CacheDirectory::Header() const {
  CacheHeader header{.model_file_bytes = model_file_bytes,
                     .block_count = blocks.size(),
                     .directory_checksum = SumOf(Tail())};
  header.checksum = header.Sum();
  return header;
}

}  // namespace libpager
