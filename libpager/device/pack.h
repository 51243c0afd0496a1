// The part of packing on a device that the CPU and GPUs share. Pages start at a whole vector, and
// so do their tiles.
#pragma once

#include "libpager/device/unpack.h"

namespace libpager {

inline constexpr unsigned kByteValues = 256;

// Whole tiles of one tensor. Codec::kCount takes these in place of a packed page.
struct alignas(16) CountedRun {
  unsigned offset;  // In the page.
  unsigned tiles;
  unsigned width;
  unsigned counts[kByteValues];  // Of the bytes that would be coded.
};

// For each byte: its code's length times 65536, plus the code.
struct CodeWords {
  unsigned of[kByteValues];
};

PAGER_ANY_DEVICE inline Vector LoadVector(unsigned long long start, unsigned index) {
  return reinterpret_cast<const PAGER_DEVICE_MEMORY Vector*>(start)[index];
}

// Calls `take` with each byte of the vector that is coded, in the order of the codes.
template <typename Take>
PAGER_ANY_DEVICE void ForCodedBytes(Vector vector, unsigned width, Take take) {
  PAGER_UNROLL
  for (unsigned byte = 0; byte < sizeof(Vector); ++byte) {
    if (((byte + 1) & (width - 1)) == 0) take(vector[byte / 4] >> (byte % 4 * 8) & 0xff);
  }
}

PAGER_ANY_DEVICE inline unsigned PlainWords(unsigned width) { return 4 - 4 / width; }

// The other bytes, as LaneDecoder reads them.
PAGER_ANY_DEVICE inline unsigned PlainWord(Vector vector, unsigned width, unsigned word) {
  if (width == 4) return (vector[word] & 0xffffff) | vector[3] >> 8 * word << 24;
  return (vector[2 * word % 4] & 0x00ff00ff) | (vector[(2 * word + 1) % 4] & 0x00ff00ff) << 8;
}

PAGER_ANY_DEVICE inline unsigned CodesStart(unsigned width) {
  return kLaneStartsBytes + kTileVectors * PlainWords(width) * 4;
}

// One lane's share of turning the decoder's table around.
PAGER_ANY_DEVICE inline void ReadCodeWords(const CodecJob& job, const TileEntry& entry,
                                           unsigned lane, CodeWords& words) {
  const auto* table =
      reinterpret_cast<const PAGER_DEVICE_MEMORY unsigned short*>(job.packed + entry.table);
  for (unsigned bits = lane; bits < kTableEntries; bits += kTileLanes) {
    const unsigned length = table[bits] & 0xff;
    if (bits >> length == 0) words.of[table[bits] >> 8] = length << 16 | bits;
  }
}

// The bytes that a lane's codes take.
PAGER_ANY_DEVICE inline unsigned MeasureLane(const CodecJob& job, const TileEntry& entry,
                                             const CodeWords& words, unsigned lane) {
  unsigned bits = 0;
  for (unsigned index = lane; index < kTileVectors; index += kTileLanes) {
    ForCodedBytes(LoadVector(job.page + entry.to, index), entry.width,
                  [&](unsigned byte) { bits += words.of[byte] >> 16; });
  }
  return (bits + 7) / 8;
}

// A tile whose codes would end there is stored raw instead, unless that makes it shrink.
PAGER_ANY_DEVICE inline void SizeTile(TileEntry& entry, unsigned codes_end) {
  const unsigned bytes = (codes_end + sizeof(Vector) - 1) / sizeof(Vector) * sizeof(Vector);
  if (bytes >= kTileBytes) entry.width = 0;
  entry.stored_bytes = bytes < kTileBytes ? bytes : kTileBytes;
}

// One that finds no room becomes zeros, and is then found out by Codec::kVerify.
PAGER_ANY_DEVICE inline void PlaceTile(const CodecJob& job, TileEntry& entry, unsigned at) {
  const bool fits = at + static_cast<unsigned long long>(entry.stored_bytes) <= job.packed_bytes;
  entry.stored = fits ? at : 0;
  if (!fits) entry.width = entry.stored_bytes = 0;
}

// One lane's share of a tile that has its place. The lane's codes begin at `start` in the tile.
PAGER_ANY_DEVICE inline void PackLane(const CodecJob& job, const TileEntry& entry,
                                      const CodeWords& words, unsigned lane, unsigned start) {
  const unsigned long long raw = job.page + entry.to;
  const unsigned long long tile = job.packed + entry.stored;
  if (entry.width == 0) {
    for (unsigned index = lane; index * sizeof(Vector) < entry.stored_bytes; index += kTileLanes)
      reinterpret_cast<PAGER_DEVICE_MEMORY Vector*>(tile)[index] = LoadVector(raw, index);
    return;
  }
  reinterpret_cast<PAGER_DEVICE_MEMORY unsigned short*>(tile)[lane] = start;
  auto* plain = reinterpret_cast<PAGER_DEVICE_MEMORY unsigned*>(tile + kLaneStartsBytes);
  auto* next = reinterpret_cast<PAGER_DEVICE_MEMORY unsigned char*>(tile + start);
  const unsigned plain_words = PlainWords(entry.width);
  unsigned pending = 0;
  unsigned count = 0;
  for (unsigned index = lane; index < kTileVectors; index += kTileLanes) {
    const Vector vector = LoadVector(raw, index);
    PAGER_UNROLL
    for (unsigned word = 0; word < 3; ++word) {
      if (word < plain_words)
        plain[index * plain_words + word] = PlainWord(vector, entry.width, word);
    }
    ForCodedBytes(vector, entry.width, [&](unsigned byte) {
      pending |= (words.of[byte] & 0xffff) << count;
      for (count += words.of[byte] >> 16; count >= 8; count -= 8, pending >>= 8) *next++ = pending;
    });
  }
  if (count > 0) *next = pending;
}

// Whether the page has the part of a tile's vector that it wants.
PAGER_ANY_DEVICE inline bool HasVector(const TileEntry& entry, unsigned long long page,
                                       unsigned index, Vector vector) {
  const unsigned at = index * sizeof(Vector);
  if (at >= entry.end || at + sizeof(Vector) <= entry.begin) return true;
  if (at >= entry.begin && at + sizeof(Vector) <= entry.end &&
      entry.to % static_cast<int>(sizeof(Vector)) == 0) {
    const Vector differences = vector ^ LoadVector(page + entry.to, index);
    return (differences[0] | differences[1] | differences[2] | differences[3]) == 0;
  }
  const auto* bytes = reinterpret_cast<const PAGER_DEVICE_MEMORY unsigned char*>(page + entry.to);
  bool is_same = true;
  PAGER_UNROLL
  for (unsigned byte = 0; byte < sizeof(Vector); ++byte) {
    if (at + byte >= entry.begin && at + byte < entry.end)
      is_same &= bytes[at + byte] == (vector[byte / 4] >> (byte % 4 * 8) & 0xff);
  }
  return is_same;
}

PAGER_ANY_DEVICE inline bool VerifyLane(const CodecJob& job, const TileEntry& entry,
                                        const TileCopy& tile, const CodeTable& table,
                                        unsigned lane) {
  bool is_same = true;
  DecodeLane(job, entry, tile, table, lane, [&](unsigned index, Vector vector) {
    is_same &= HasVector(entry, job.page, index, vector);
  });
  return is_same;
}

}  // namespace libpager
