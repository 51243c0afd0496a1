// A cache file: a header, the blocks' tiles, the model's path, and a directory.
// docs/reference/cache-format.md describes it.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "libpager/device/host_device.h"
#include "libpager/os/file.h"
#include "libpager/pack/block.h"

namespace libpager {

// Every version starts with the first two fields.
struct CacheHeader {
  static constexpr std::array<char, 8> kMagic{'P', 'A', 'G', 'E', 'R', 'P', 'A', 'K'};
  static constexpr uint64_t kVersion = 2;

  std::array<char, 8> magic = kMagic;
  uint64_t version = kVersion;
  uint64_t model_file_bytes = 0;
  uint64_t block_count = 0;
  uint64_t directory_checksum = 0;
  uint64_t checksum = 0;  // Of the fields above.

  uint64_t Sum() const {
    return Checksum(reinterpret_cast<const std::byte*>(this), offsetof(CacheHeader, checksum));
  }
};

// The directory has one for each block, in the order of the model's file.
struct CachedBlock {
  uint64_t model_offset = 0;
  uint64_t cache_offset = 0;
  uint64_t raw_checksum = 0;
  uint64_t stored_checksum = 0;
  BlockCoding coding;

  Bytes model_end() const { return model_offset + coding.raw_bytes; }
};

static_assert(sizeof(CacheHeader) == 48 && sizeof(CachedBlock) == 808);
static_assert(std::has_unique_object_representations_v<CachedBlock>);

// What a cache says of itself, beside its tiles.
struct CacheDirectory {
  // Throws PAGER_ERROR_BAD_FILE, with a message that completes "the cache ...".
  static CacheDirectory Read(const File& cache);

  // All that follows the tiles, and the header for that.
  std::vector<std::byte> Tail() const;
  CacheHeader Header() const;

  Bytes model_file_bytes = 0;
  std::string model_path;  // Empty in format 1.
  std::vector<CachedBlock> blocks;
};

inline uint64_t SumOf(std::span<const std::byte> bytes) {
  return Checksum(bytes.data(), bytes.size());
}

}  // namespace libpager
