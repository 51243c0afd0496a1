#include "tools/pagerctl/consumer.h"

#include <algorithm>
#include <numeric>

namespace libpager {
namespace {

constexpr Bytes kMostBlocks = 256;  // Enough to fill a large GPU.
constexpr Bytes kBytesPerBlock = 64 * kKiB;
constexpr Bytes kSlotBytes = kMostBlocks * sizeof(ChecksumWord);

ChecksumWord Nanoseconds(Seconds time) { return static_cast<ChecksumWord>(time.count() * 1e9); }

}  // namespace

Consumer::Consumer(Link& link, size_t slots)
    : device_(link.device()),
      sums_(link, std::max<size_t>(slots, 1) * kSlotBytes),
      sums_address_(device_.AddressOfPinned(sums_.data())),
      sum_counts_(slots) {}

void Consumer::Read(Stream stream, size_t slot, Address address, Bytes bytes, Timing timing) {
  sum_counts_[slot] = std::clamp<Bytes>(bytes / kBytesPerBlock, 1, kMostBlocks);
  Forget(slot);
  device_.LaunchChecksum(stream,
                         {address, bytes, sums_address_ + slot * kSlotBytes,
                          Nanoseconds(timing.delay), Nanoseconds(timing.duration)},
                         sum_counts_[slot]);
}

void Consumer::Forget(size_t slot) {
  *reinterpret_cast<ChecksumWord*>(sums_.data() + slot * kSlotBytes) = ~ChecksumWord{0};
}

ChecksumWord Consumer::Result(size_t slot) const {
  const auto* sums = reinterpret_cast<const ChecksumWord*>(sums_.data() + slot * kSlotBytes);
  return std::accumulate(sums, sums + sum_counts_[slot], ChecksumWord{0});
}

}  // namespace libpager
