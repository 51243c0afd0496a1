// Packed pages, and the part of their decoding that the CPU and GPUs share.
// docs/reference/cache-format.md has the format.
#pragma once

#include "libpager/device/any_device.h"

namespace libpager {

inline constexpr unsigned kTileBytes = 32768;
inline constexpr unsigned kTileLanes =
    128;  // Each has its own stream of codes, and its own thread.
inline constexpr unsigned kLinkLineBytes = 256;  // Reads of RAM are fastest if aligned to this.
inline constexpr unsigned kLongestCode = 11;
inline constexpr unsigned kTableEntries = 1 << kLongestCode;

// A tile's lanes take turns at these.
inline constexpr unsigned kTileVectors = kTileBytes / sizeof(Vector);
inline constexpr unsigned kLaneStartsBytes = kTileLanes * sizeof(unsigned short);

// For the next bits of a stream: the byte that they begin with, times 256, plus its code's length.
struct alignas(16) CodeTable {
  unsigned short entries[kTableEntries];
};

// A coded tile while it is decoded. Whatever it holds, no lane reads beyond it.
struct alignas(16) TileCopy {
  unsigned words[(kTileBytes + kTileBytes / kTileLanes * kLongestCode / 8 + 16) / 4];
};

// A packed page starts with one of these for each tile. Offsets are from its start.
struct alignas(16) TileEntry {
  unsigned stored;
  unsigned table;
  int to;  // In the decoded page. The tile may begin before that, or end after it.
  unsigned short stored_bytes;  // None stands for zeros.
  unsigned short width;         // Of the elements, whose last byte is coded. 0 if the tile is raw.
  unsigned short begin;         // The bytes of the tile that the page wants.
  unsigned short end;
};

// It follows the entries, and takes the room of one. Only packing on a device uses it.
struct alignas(16) PackTally {
  unsigned end;       // Of the tiles so far.
  unsigned verified;  // How many of them decode to the page's bytes.
  unsigned unused[6];
};
static_assert(sizeof(PackTally) == sizeof(TileEntry));

enum class Codec {
  kUnpack,  // Writes the page.
  kCount,   // Fills in some CountedRuns.
  kPack,    // Adds the tiles to an index, and notes where each one is.
  kVerify,  // Decodes, and compares with the page.
};
inline constexpr const char* kCodecKernels[]{"pager_unpack", "pager_count", "pager_pack",
                                             "pager_verify"};

// The one argument of each of those kernels, which takes one thread block for each tile or run.
struct CodecJob {
  unsigned long long packed;
  unsigned long long packed_bytes;
  unsigned long long page;
  unsigned long long page_bytes;
  unsigned long long tiles;
};

// Decodes one lane of a tile, vector after vector.
template <unsigned kWidth>
class LaneDecoder {
 public:
  PAGER_ANY_DEVICE LaneDecoder(const TileCopy& tile, const CodeTable& table, unsigned lane)
      // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): it is within a tile.
      : table_(table), plain_(tile.words + kLaneStartsBytes / 4 + lane * kPlainWords) {
    const unsigned start = (tile.words[lane / 2] >> (lane % 2 * 16)) % kTileBytes;
    next_ = tile.words + start / 4 + 2;
    low_ = next_[-2];
    high_ = next_[-1];
    used_ = start % 4 * 8;
  }

  PAGER_ANY_DEVICE Vector Next() {
    Vector out{};
    if constexpr (kWidth == 1) {
      PAGER_UNROLL
      for (unsigned i = 0; i < 4; ++i) {
        const unsigned earlier = Pair();
        const unsigned later = Pair();
        out[i] = (earlier >> 8 & 0xff) | (earlier >> 16 & 0xff00) | (later << 8 & 0xff0000) |
                 (later & 0xff000000);
      }
    } else if constexpr (kWidth == 2) {
      PAGER_UNROLL
      for (unsigned i = 0; i < 4; ++i) {
        out[i] = (Pair() & 0xff00ff00) | (plain_[i / 2] >> (i % 2 * 8) & 0x00ff00ff);
      }
    } else {
      const unsigned earlier = Pair();
      const unsigned later = Pair();
      out[0] = (earlier << 16 & 0xff000000) | (plain_[0] & 0xffffff);
      out[1] = (earlier & 0xff000000) | (plain_[1] & 0xffffff);
      out[2] = (later << 16 & 0xff000000) | (plain_[2] & 0xffffff);
      out[3] =
          (later & 0xff000000) | plain_[0] >> 24 | plain_[1] >> 24 << 8 | plain_[2] >> 24 << 16;
    }
    plain_ += kStride;
    return out;
  }

 private:
  static constexpr unsigned kPlainWords = 4 - 4 / kWidth;  // Of a vector.
  static constexpr unsigned kStride = kTileLanes * kPlainWords;

  // The table's entries for the next two codes, the first in the low half.
  PAGER_ANY_DEVICE unsigned Pair() {
    const auto bits =
        static_cast<unsigned>((static_cast<unsigned long long>(high_) << 32 | low_) >> used_ % 32);
    const unsigned first = table_.entries[bits % kTableEntries];
    const unsigned second = table_.entries[(bits >> first % 32) % kTableEntries];
    used_ += (first + second) % 32;
    if (used_ >= 32) {
      used_ -= 32;
      low_ = high_;
      high_ = *next_++;
    }
    return first | second << 16;
  }

  const CodeTable& table_;
  const unsigned* plain_;
  const unsigned* next_;
  unsigned low_;
  unsigned high_;
  unsigned used_;  // Bits of `low_`.
};

// Writes the part of a tile's vector that the page wants.
PAGER_ANY_DEVICE inline void StoreVector(const TileEntry& entry, unsigned long long page,
                                         unsigned index, Vector vector) {
  const unsigned at = index * sizeof(Vector);
  if (at >= entry.end || at + sizeof(Vector) <= entry.begin) return;
  const unsigned long long to = page + entry.to + at;
  if (at >= entry.begin && at + sizeof(Vector) <= entry.end && to % sizeof(Vector) == 0) {
    *reinterpret_cast<PAGER_DEVICE_MEMORY Vector*>(to) = vector;
    return;
  }
  PAGER_UNROLL
  for (unsigned byte = 0; byte < sizeof(Vector); ++byte) {
    if (at + byte < entry.begin || at + byte >= entry.end) continue;
    reinterpret_cast<PAGER_DEVICE_MEMORY unsigned char*>(to)[byte] =
        vector[byte / 4] >> (byte % 4 * 8);
  }
}

template <unsigned kWidth, typename Take>
PAGER_ANY_DEVICE void DecodeCodedLane(const TileCopy& tile, const CodeTable& table, unsigned lane,
                                      Take take) {
  LaneDecoder<kWidth> decoder(tile, table, lane);
  for (unsigned index = lane; index < kTileVectors; index += kTileLanes)
    take(index, decoder.Next());
}

// Calls `take` with each of a lane's vectors, after its number. A coded tile must be in `tile`, and
// its table in `table`.
template <typename Take>
PAGER_ANY_DEVICE void DecodeLane(const CodecJob& job, const TileEntry& entry, const TileCopy& tile,
                                 const CodeTable& table, unsigned lane, Take take) {
  if (entry.width == 1) return DecodeCodedLane<1>(tile, table, lane, take);
  if (entry.width == 2) return DecodeCodedLane<2>(tile, table, lane, take);
  if (entry.width == 4) return DecodeCodedLane<4>(tile, table, lane, take);
  const auto* stored =
      reinterpret_cast<const PAGER_DEVICE_MEMORY Vector*>(job.packed + entry.stored);
  for (unsigned index = lane; index * sizeof(Vector) < entry.end; index += kTileLanes)
    take(index, entry.stored_bytes == 0 ? Vector{} : stored[index]);
}

PAGER_ANY_DEVICE inline void UnpackLane(const CodecJob& job, const TileEntry& entry,
                                        const TileCopy& tile, const CodeTable& table,
                                        unsigned lane) {
  DecodeLane(job, entry, tile, table, lane,
             [&](unsigned index, Vector vector) { StoreVector(entry, job.page, index, vector); });
}

}  // namespace libpager
