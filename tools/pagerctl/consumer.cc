#include "tools/pagerctl/consumer.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "libpager/base/error.h"
#include "libpager/device/host_device.h"
#include "libpager/os/clock.h"

namespace libpager {
namespace {

constexpr Bytes kMostBlocks = 256;  // Enough to fill a large GPU.
constexpr Bytes kBytesPerBlock = 64 * kKiB;
constexpr Bytes kSlotBytes = kMostBlocks * sizeof(ChecksumWord);
constexpr Bytes kCopyBackBytes = 64 * kMiB;  // For all slots.

ChecksumWord Nanoseconds(Seconds time) { return static_cast<ChecksumWord>(time.count() * 1e9); }

}  // namespace

Consumer::Consumer(Link& link, size_t slots)
    : device_(link.device()),
      sums_(link, std::max<size_t>(slots, 1) * kSlotBytes),
      sums_address_(device_.AddressOfPinned(sums_.data())),
      sum_counts_(std::max<size_t>(slots, 1)),
      chunk_bytes_(
          std::clamp(std::bit_floor(kCopyBackBytes / sum_counts_.size()), 4 * kKiB, kMiB)) {
  why_copying_back_ = WithEnvironment({}).kernels ? TestKernel(link) : "PAGER_KERNELS is 0";
  if (why_copying_back_.empty()) return;
  link.log().Info(Format("bytes are checked by copying them back: {}", why_copying_back_));
  chunks_.emplace(link, sum_counts_.size() * chunk_bytes_);
}

// It sums the rest of its own first slot.
std::string Consumer::TestKernel(Link& link) try {
  device_.LoadKernels();
  std::iota(Sums(0), Sums(1), ChecksumWord{1});
  constexpr Bytes kSkipped = sizeof(ChecksumWord);
  const OwnedStream stream(device_);
  Read(stream.get(), 0, sums_address_ + kSkipped, kSlotBytes - kSkipped, {});
  link.Wait(*link.events().Record(stream.get()));
  const bool right = Result(0) == Checksum(sums_.data() + kSkipped, kSlotBytes - kSkipped);
  return right ? "" : "the kernel gave a wrong sum";
} catch (const Error& error) {
  if (error.status() != PAGER_ERROR_DEVICE) throw;
  return error.what();
}

void Consumer::CopyBack(Stream stream, size_t slot, Address address, Bytes bytes, Timing timing) {
  sum_counts_[slot] = 1;
  ChecksumWord* sum = Sums(slot);
  std::byte* chunk = chunks_->data() + slot * chunk_bytes_;
  const auto start = std::make_shared<Clock::time_point>();
  const auto stay = [start](Seconds time) {
    StayUntil(*start + std::chrono::duration_cast<Clock::duration>(time));
  };
  device_.Call(stream, [=] {
    *start = Clock::now();
    *sum = 0;
    stay(timing.delay);
  });
  for (Bytes done = 0; done < bytes; done += chunk_bytes_) {
    const Bytes size = std::min(chunk_bytes_, bytes - done);
    device_.Download(stream, chunk, address + done, size);
    device_.Call(stream, [=] { *sum += Checksum(chunk, size, done / sizeof(ChecksumWord)); });
  }
  if (timing.duration > Seconds()) device_.Call(stream, [=] { stay(timing.duration); });
}

void Consumer::Read(Stream stream, size_t slot, Address address, Bytes bytes, Timing timing) {
  Forget(slot);
  if (chunks_) return CopyBack(stream, slot, address, bytes, timing);
  sum_counts_[slot] = std::clamp<Bytes>(bytes / kBytesPerBlock, 1, kMostBlocks);
  device_.LaunchChecksum(stream,
                         {address, bytes, sums_address_ + slot * kSlotBytes,
                          Nanoseconds(timing.delay), Nanoseconds(timing.duration)},
                         sum_counts_[slot]);
}

ChecksumWord* Consumer::Sums(size_t slot) const {
  return reinterpret_cast<ChecksumWord*>(sums_.data() + slot * kSlotBytes);
}

void Consumer::Forget(size_t slot) { *Sums(slot) = ~ChecksumWord{0}; }

ChecksumWord Consumer::Result(size_t slot) const {
  return std::accumulate(Sums(slot), Sums(slot) + sum_counts_[slot], ChecksumWord{0});
}

}  // namespace libpager
