// The encoder. A tensor is packed in blocks, each with a code of its own.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "libpager/base/units.h"
#include "libpager/pack/prefix_code.h"

namespace libpager {

inline constexpr unsigned kBlockTiles = 256;
inline constexpr Bytes kBlockBytes = Bytes{kBlockTiles} * kTileBytes;

// All that it takes to decode a block, beside its tiles. Cache files hold it as it is.
struct BlockCoding {
  uint32_t raw_bytes = 0;
  uint32_t width = 0;
  PrefixCode::Lengths lengths{};
  std::array<uint16_t, kBlockTiles> tile_bytes{};  // As stored, one after the other.

  unsigned tiles() const { return DivideUp(raw_bytes, kTileBytes); }
  Bytes RawBytes(unsigned tile) const;
  bool IsCoded(unsigned tile) const { return tile_bytes[tile] < RawBytes(tile); }
  Bytes StartOf(unsigned tile) const;
  Bytes stored_bytes() const { return StartOf(tiles()); }
  // Whether decoding stays within bounds, whatever the tiles hold.
  bool IsSound() const;
};

struct PackedSize {
  Bytes raw = 0;
  Bytes packed = 0;  // What does not shrink counts as it is.
};

// By enough to be worth decoding.
inline bool Shrinks(PackedSize size) { return size.packed <= size.raw * 97 / 100; }

// How far apart the bytes are that hold a type's sign and exponent: 1, 2 or 4.
unsigned CodedWidth(std::string_view dtype);

// Packs up to kBlockBytes, and at least one, into `stored`.
BlockCoding PackBlock(std::span<const std::byte> raw, unsigned width,
                      std::vector<std::byte>& stored);

}  // namespace libpager
