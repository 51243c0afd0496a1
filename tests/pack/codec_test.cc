#include <gmock/gmock.h>

#include <bit>
#include <cstring>
#include <random>

#include "libpager/device/codec_on_host.h"
#include "libpager/pack/page_index.h"

namespace libpager {
namespace {

using Buffer = std::vector<std::byte>;

constexpr std::byte kUntouched{0x5a};

Buffer Generate(Bytes bytes, const std::function<uint32_t(Bytes)>& byte_at) {
  Buffer buffer(bytes);
  for (Bytes at = 0; at < bytes; ++at) buffer[at] = static_cast<std::byte>(byte_at(at));
  return buffer;
}

// Each coded byte is half as common as the one before, so that the longest codes are needed.
Buffer Skewed(Bytes bytes, unsigned width) {
  std::mt19937 random(width);
  return Generate(bytes, [&](Bytes at) -> uint32_t {
    const uint32_t bits = random();
    return at % width == width - 1 ? std::countr_zero(bits) : bits;
  });
}

void Unpack(const Buffer& packed, Buffer& page, size_t tiles) {
  CodecOnHost({reinterpret_cast<uintptr_t>(packed.data()), packed.size(),
               reinterpret_cast<uintptr_t>(page.data()), page.size(), tiles})
      .Run(Codec::kUnpack);
}

// Decodes a part of the block into the middle of a page, and checks all of that page.
void ExpectDecoded(const Buffer& raw, const BlockCoding& coding, const Buffer& stored, Bytes offset,
                   Bytes bytes, Bytes to) {
  PageIndex index;
  const PageIndex::Stored tiles = index.Add(coding, offset, bytes, to);
  Buffer packed(index.bytes_with_tiles());
  index.Write(packed.data());
  std::ranges::copy(std::span(stored).subspan(tiles.offset, tiles.bytes),
                    packed.data() + index.bytes());
  Buffer page(to + bytes + 64, kUntouched);
  Buffer expected = page;
  std::ranges::copy(std::span(raw).subspan(offset, bytes), expected.data() + to);
  Unpack(packed, page, index.tiles());
  EXPECT_TRUE(page == expected) << bytes << " bytes from " << offset << " to " << to;
}

// Returns the packed size over the raw.
double RoundTrip(const Buffer& raw, unsigned width) {
  Buffer stored;
  const BlockCoding coding = PackBlock(raw, width, stored);
  EXPECT_TRUE(coding.IsSound());
  ExpectDecoded(raw, coding, stored, 0, raw.size(), 0);
  return static_cast<double>(stored.size()) / static_cast<double>(raw.size());
}

class Tiles : public ::testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(Width, Tiles, ::testing::Values(1, 2, 4));

TEST_P(Tiles, EveryBitPatternSurvivesInCodedTiles) {
  const unsigned width = GetParam();
  constexpr Bytes kSpacing = 16;
  // Every pair of an element's first and last byte, which has the NaNs of every format.
  Buffer raw((width == 1 ? 4096 : 65536) * kSpacing);
  for (Bytes pattern = 0; pattern < raw.size() / kSpacing; ++pattern) {
    const Bytes mixed = pattern * 40503 % 65536;
    std::fill_n(raw.data() + pattern * kSpacing, width, static_cast<std::byte>(mixed >> 8));
    raw[pattern * kSpacing + width - 1] = static_cast<std::byte>(mixed);
  }
  Buffer stored;
  const BlockCoding coding = PackBlock(raw, width, stored);
  for (unsigned tile = 0; tile < coding.tiles(); ++tile) EXPECT_TRUE(coding.IsCoded(tile));
  ExpectDecoded(raw, coding, stored, 0, raw.size(), 0);
}

TEST_P(Tiles, ComesWithinTwoPercentOfTheEntropy) {
  const double ideal = (8.0 * GetParam() - 6) / (8 * GetParam());  // The coded byte holds 2 bits.
  EXPECT_THAT(RoundTrip(Skewed(Bytes{4} * kTileBytes, GetParam()), GetParam()),
              ::testing::DoubleNear(ideal + 0.01, 0.01));
}

TEST_P(Tiles, AConstantNeedsNoCodes) {
  const double plain = 1 - 1.0 / GetParam();
  EXPECT_EQ(RoundTrip(Buffer(kTileBytes, std::byte{0xff}), GetParam()),
            plain + 1.0 * kLaneStartsBytes / kTileBytes);
}

TEST_P(Tiles, WhatDoesNotShrinkStaysRaw) {
  std::mt19937 random(1);
  EXPECT_EQ(RoundTrip(Generate(Bytes{2} * kTileBytes, [&](Bytes) { return random(); }), GetParam()),
            1);
}

TEST_P(Tiles, ATileOfTheRarestBytesStaysRawAmongCodedOnes) {
  Buffer raw = Skewed(Bytes{40} * kTileBytes, GetParam());
  for (Bytes at = 0; at < kTileBytes; ++at)
    raw[kTileBytes + at] = static_cast<std::byte>(at / GetParam() | 64);
  Buffer stored;
  const BlockCoding coding = PackBlock(raw, GetParam(), stored);
  EXPECT_TRUE(coding.IsCoded(0) && !coding.IsCoded(1) && coding.IsCoded(2));
  ExpectDecoded(raw, coding, stored, 0, Bytes{3} * kTileBytes, 0);
}

TEST_P(Tiles, AnyPartGoesToAnyPlaceAndNothingElseIsWritten) {
  const Buffer raw = Skewed(2 * kTileBytes + 1001, GetParam());
  Buffer stored;
  const BlockCoding coding = PackBlock(raw, GetParam(), stored);
  for (const Bytes offset : {0U, 1U, 512U, kTileBytes - 1, kTileBytes, 2 * kTileBytes + 7}) {
    for (const Bytes bytes : {Bytes{1}, Bytes{17}, raw.size() - offset}) {
      for (const Bytes to : {0, 3}) ExpectDecoded(raw, coding, stored, offset, bytes, to);
    }
  }
  for (const Bytes bytes : {1U, 15U, 16U, kTileBytes - 1})
    RoundTrip(Skewed(bytes, GetParam()), GetParam());
}

// The sanitizers judge the reads.
TEST_P(Tiles, GarbageInATileStaysWithinThePage) {
  Buffer stored;
  BlockCoding coding = PackBlock(Skewed(kTileBytes, GetParam()), GetParam(), stored);
  PageIndex index;
  index.Add(coding, 0, kTileBytes, 16);
  Buffer packed(index.bytes_with_tiles(), std::byte{0xff});
  index.Write(packed.data());
  Buffer page(kTileBytes + 32, kUntouched);
  Unpack(packed, page, 1);
  EXPECT_THAT(std::span(page).first(16), ::testing::Each(kUntouched));
  EXPECT_THAT(std::span(page).last(16), ::testing::Each(kUntouched));
}

TEST(PrefixCodes, AreTheBestWithinTheLongestLength) {
  PrefixCode::Counts counts{5, 1, 1, 2};
  EXPECT_THAT(std::span<const uint8_t>(PrefixCode::BestFor(counts)).first(5),
              ::testing::ElementsAre(1, 3, 3, 2, PrefixCode::kUnused));
  for (size_t byte = 0; byte < counts.size(); ++byte)
    counts[byte] = byte < 24 ? 1U << (23 - byte) : 1;
  PrefixCode::Lengths lengths = PrefixCode::BestFor(counts);
  EXPECT_TRUE(PrefixCode::IsComplete(lengths));
  EXPECT_EQ(std::ranges::max(lengths), kLongestCode);
  ++lengths[0];
  EXPECT_FALSE(PrefixCode::IsComplete(lengths));
}

}  // namespace
}  // namespace libpager
