#include "libpager/paging/checker.h"

#include <algorithm>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr Bytes kCheckedAtOnce = 4 * kMiB;
constexpr int kPoison = 0xff;  // A NaN in every floating-point format.

}  // namespace

Checker::Checker(Link& link, PagerLock& pagers_lock)
    : link_(link),
      pagers_lock_(pagers_lock),
      poison_(link, kPoison),
      buffer_(link, kCheckedAtOnce) {}

std::vector<std::byte> Checker::Expected(const AddressSpace& space, const Segment& segment) {
  std::unique_lock lock(pagers_lock_);
  if (space.source.edits().Covers(segment)) return {};  // Only the caller knows.
  const Recipe recipe = space.source.DescribeForHost({&segment, 1}, segment.vbar_offset);
  lock.unlock();
  std::vector<std::byte> bytes(segment.bytes);
  RunOnHost(recipe, bytes);
  return bytes;
}

void Checker::Verify(const AddressSpace& space, const Lease& lease, const char* when) {
  if (lease.in_place) return;
  const Lock lock(mutex_);
  for (const Segment* segment : lease.Segments(space.manifest, space.layout)) {
    const Tensor& tensor = space.manifest.tensors()[segment->tensor];
    const std::string& weight = space.manifest.weights()[tensor.weight].name;
    const std::vector<std::byte> expected = Expected(space, *segment);
    for (Bytes done = 0; done < expected.size(); done += kCheckedAtOnce) {
      const Copy copy{lease.AddressOf(*segment, space.layout) + done, buffer_.data(),
                      std::min(kCheckedAtOnce, segment->bytes - done)};
      const Lane::Queued queued = link_.Download({}, {&copy, 1}, weight);
      if (queued.fence != nullptr) link_.Wait(*queued.fence);
      if (queued.error) std::rethrow_exception(queued.error);
      const auto [found, wanted] =
          std::mismatch(copy.host, copy.host + copy.bytes, expected.data() + done);
      if (found == copy.host + copy.bytes) continue;
      const Bytes offset = (segment->is_padding ? tensor.bytes : 0) + segment->tensor_offset +
                           (wanted - expected.data());
      Fail(PAGER_ERROR_WRONG_BYTES,
           "weight '{}' was wrong {}: byte {} of tensor '{}' is {:#04x}, and should be {:#04x}",
           Printable(weight), when, offset, Printable(tensor.name), static_cast<int>(*found),
           static_cast<int>(*wanted));
    }
  }
}

FenceSet Checker::PoisonUnpinned(AddressSpace& space, const Lease& lease, FramePool& pool) {
  FenceSet poisoned;
  for (const PageRange range : lease.pages) {
    for (Page& page : space.In(range)) {
      if (!page.held || page.pins > 0 || page.Settle()) continue;
      pool.Evict(*page.frame);
      std::vector<Copy> copies;
      poison_.AddCopies(page.address, page.bytes, copies);
      const Lane::Queued queued =
          link_.Upload(Urgency::kDemand, page.Work(), copies, space.source.Label(page.id));
      page.writes.Add(queued.fence);
      poisoned.Add(queued.fence);
      if (queued.error) std::rethrow_exception(queued.error);
    }
  }
  return poisoned;
}

}  // namespace libpager
