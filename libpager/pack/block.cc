#include "libpager/pack/block.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "libpager/device/pack.h"

namespace libpager {
namespace {

static_assert(std::endian::native == std::endian::little);

// The most that coding a tile can write, with the last word that it stores whole.
constexpr Bytes kLongestTile = kLaneStartsBytes + kTileBytes * kLongestCode / 8 + kTileLanes + 32;

template <unsigned kWidth>
PrefixCode::Counts CountCodedBytes(const uint8_t* raw, size_t bytes) {
  // With one table, each increment of the commonest byte would wait for the one before.
  constexpr size_t kTables = sizeof(Vector) / 4;
  std::array<PrefixCode::Counts, kTables> counts{};
  for (const uint8_t* next = raw + kWidth - 1; next < raw + bytes;) {
    PAGER_UNROLL
    for (size_t table = 0; table < kTables; ++table, next += kWidth) ++counts[table][*next];
  }
  for (size_t table = 1; table < kTables; ++table) {
    std::ranges::transform(counts[0], counts[table], counts[0].begin(), std::plus());
  }
  return counts[0];
}

// The bytes that are not coded, as LaneDecoder reads them. Returns where they end.
template <unsigned kWidth>
uint8_t* WritePlainBytes(const uint8_t* raw, uint8_t* out) {
  for (size_t at = 0; kWidth > 1 && at < kTileBytes; at += sizeof(Vector)) {
    Vector vector;
    std::memcpy(&vector, raw + at, sizeof vector);
    for (unsigned i = 0; i < PlainWords(kWidth); ++i, out += sizeof(unsigned)) {
      const unsigned word = PlainWord(vector, kWidth, i);
      std::memcpy(out, &word, sizeof word);
    }
  }
  return out;
}

template <unsigned kWidth>
uint8_t* WriteLane(const uint8_t* raw, unsigned lane, const PrefixCode& code, uint8_t* out) {
  constexpr size_t kCodesPerWord = 4;
  uint64_t pending = 0;
  unsigned count = 0;
  for (size_t vector = lane; vector < kTileVectors; vector += kTileLanes) {
    PAGER_UNROLL
    for (size_t element = 1; element <= sizeof(Vector) / kWidth; ++element) {
      const uint8_t byte = raw[vector * sizeof(Vector) + element * kWidth - 1];
      pending |= uint64_t{code.bits(byte)} << count;
      count += code.length(byte);
      if (element % kCodesPerWord != 0) continue;
      std::memcpy(out, &pending, sizeof pending);
      out += count / 8;
      pending >>= count / 8 * 8;
      count %= 8;
    }
  }
  return out + (count > 0 ? 1 : 0);
}

// Returns its size, which may be more than it has raw.
template <unsigned kWidth>
Bytes CodeTile(const uint8_t* raw, const PrefixCode& code, uint8_t* tile) {
  uint8_t* out = WritePlainBytes<kWidth>(raw, tile + kLaneStartsBytes);
  for (unsigned lane = 0; lane < kTileLanes; ++lane) {
    const auto start = static_cast<uint16_t>(out - tile);
    std::memcpy(tile + lane * sizeof start, &start, sizeof start);
    out = WriteLane<kWidth>(raw, lane, code, out);
  }
  std::memset(out, 0, sizeof(Vector));
  return RoundUp(out - tile, sizeof(Vector));
}

template <unsigned kWidth>
BlockCoding Pack(std::span<const std::byte> block, std::vector<std::byte>& stored) {
  const auto* raw = reinterpret_cast<const uint8_t*>(block.data());
  const Bytes whole = RoundDown(block.size(), kTileBytes);
  PrefixCode::Counts counts = CountCodedBytes<kWidth>(raw, whole);
  if (whole == 0) counts[0] = 1;
  BlockCoding coding{static_cast<uint32_t>(block.size()), kWidth, PrefixCode::BestFor(counts)};
  const PrefixCode code(coding.lengths);

  stored.resize(block.size() + kLongestTile);
  auto* out = reinterpret_cast<uint8_t*>(stored.data());
  for (unsigned tile = 0; tile < coding.tiles(); ++tile, raw += kTileBytes) {
    const Bytes raw_bytes = coding.RawBytes(tile);
    Bytes bytes = raw_bytes == kTileBytes ? CodeTile<kWidth>(raw, code, out) : raw_bytes;
    if (bytes >= raw_bytes) {
      bytes = RoundUp(raw_bytes, sizeof(Vector));
      std::fill(std::copy_n(raw, raw_bytes, out), out + bytes, 0);
    }
    coding.tile_bytes[tile] = bytes;
    out += bytes;
  }
  stored.resize(coding.stored_bytes());
  return coding;
}

}  // namespace

Bytes BlockCoding::RawBytes(unsigned tile) const {
  return std::min(kTileBytes, raw_bytes - tile * kTileBytes);
}

Bytes BlockCoding::StartOf(unsigned tile) const {
  return std::accumulate(tile_bytes.begin(), tile_bytes.begin() + tile, Bytes{0});
}

bool BlockCoding::IsSound() const {
  if (raw_bytes == 0 || raw_bytes > kBlockBytes || (width != 1 && width != 2 && width != 4))
    return false;
  for (unsigned tile = 0; tile < tiles(); ++tile) {
    const Bytes bytes = tile_bytes[tile];
    const bool fits = IsCoded(tile) ? RawBytes(tile) == kTileBytes && bytes >= kLaneStartsBytes
                                    : bytes < RawBytes(tile) + sizeof(Vector);
    if (!fits || bytes % sizeof(Vector) != 0) return false;
  }
  return PrefixCode::IsComplete(lengths);
}

unsigned CodedWidth(std::string_view dtype) {
  if (dtype == "BF16" || dtype == "F16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "F32" || dtype == "C64" ? 4 : 1;
}

BlockCoding PackBlock(std::span<const std::byte> raw, unsigned width,
                      std::vector<std::byte>& stored) {
  if (width == 1) return Pack<1>(raw, stored);
  return width == 2 ? Pack<2>(raw, stored) : Pack<4>(raw, stored);
}

}  // namespace libpager
