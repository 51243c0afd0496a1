#include "libpager/plan/packed_estimate.h"

#include <array>

#include "libpager/base/format.h"

namespace libpager {
namespace {

// The encoder's rules. It lies in a later layer, so a test compares the two.
constexpr Bytes kTile = 32 * kKiB;
constexpr Bytes kMostPercent = 97;
constexpr Bytes kLargestPackedPage = 2 * kGiB - kTile;

struct PackedRatio {
  std::string_view prefix;  // Of the type's name.
  double ratio;
};

// Measured, but for F32, whose top byte is taken to code to 3 bits. Other types do not pack.
constexpr auto kRatios = std::to_array<PackedRatio>(
    {{"BF16", 0.69}, {"F16", 0.86}, {"F32", 0.845}, {"F8", 0.845}, {"I8", 0.90}, {"Q8_0", 0.975}});

double RatioOf(std::string_view dtype) {
  for (const auto& [prefix, ratio] : kRatios) {
    if (dtype.starts_with(prefix)) return ratio;
  }
  return 1;
}

Bytes EstimatePage(const Manifest& manifest, const Layout& layout, PageId page) {
  if (layout.Size(page) > kLargestPackedPage) return 0;
  Bytes packed = 0;
  for (const Segment& segment : layout.Segments(page)) {
    if (segment.is_padding) continue;
    const Bytes tiles = RoundDown(segment.bytes, kTile);
    const double ratio = RatioOf(manifest.tensors()[segment.tensor].dtype);
    packed += static_cast<Bytes>(static_cast<double>(tiles) * ratio) + segment.bytes - tiles;
  }
  return packed <= layout.Payload(page) * kMostPercent / 100 ? packed : 0;
}

}  // namespace

PackedSizes EstimatePackedSizes(const Manifest& manifest, const Layout& layout, Bytes granularity) {
  PackedSizes sizes{.granularity = granularity};
  for (PageId page = 0; page < layout.page_count(); ++page)
    sizes.pages.push_back(EstimatePage(manifest, layout, page));
  return sizes;
}

std::string DescribePackedRatios() {
  std::string text;
  for (const auto& [prefix, ratio] : kRatios)
    text += Format("{}{} {}", text.empty() ? "" : ", ", prefix, ratio);
  return text;
}

}  // namespace libpager
