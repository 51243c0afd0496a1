#include "libpager/alloc/allocator.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"

namespace libpager {
namespace {

constexpr Bytes kAlignment = 512;  // What PyTorch's allocator gives, so kernels match.
constexpr Bytes kLargestRequest = Bytes{1} << 52;
constexpr Bytes kSmallFrame = 2 * kMiB;
constexpr Bytes kLargeFrame = 16 * kMiB;
constexpr Bytes kFramesInBudget = 64;  // At least, since a part of each may lie idle.

// Each loan makes new plans, so a frame goes back only after it has lain idle for some steps.
constexpr uint64_t kIdleSteps = 8;
constexpr uint64_t kFreesPerSweep = 256;

bool IsSmall(Bytes bytes) { return bytes <= kSmallFrame / 2; }

}  // namespace

Allocator::Allocator(Lender& lender)
    : lender_(lender), device_(lender.device()), events_(lender.events()) {
  lender.SetBorrower([this] { return Trim(); });
}

void Allocator::RequireUsable(Stream stream) const {
  device_.ThrowIfLost();
  if (!device_.IsCapturing(stream)) return;
  Fail(PAGER_ERROR_UNSUPPORTED,
       "the stream is capturing a CUDA graph, whose replays would use the memory after its free: "
       "allocate before the capture, and free after the last replay");
}

Heap& Allocator::HeapFor(Bytes bytes) { return IsSmall(bytes) ? small_ : large_; }

std::optional<Address> Allocator::TakeCached(Bytes bytes, Stream stream) {
  Heap& heap = HeapFor(bytes);
  const uint64_t stream_id = device_.StreamId(stream);
  const std::optional<Heap::Entry> entry = heap.Find(bytes, stream_id);
  if (!entry) return {};
  for (const FencePtr& fence : (*entry)->second.work) {
    if (!fence->IsOn(stream_id) && Keeps(Ordering::kAllocationAfterFree)) fence->HoldBack(stream);
  }
  allocated_bytes_.store(allocated_bytes_ + bytes, std::memory_order_relaxed);
  return heap.Take(*entry, bytes);
}

Address Allocator::Allocate(Bytes bytes, Stream stream) {
  RequireUsable(stream);
  if (bytes == 0) return 0;
  if (bytes > kLargestRequest) Fail(PAGER_ERROR_OUT_OF_MEMORY, "no device has {} bytes", bytes);
  bytes = RoundUp(bytes, kAlignment);
  {
    const Lock lock(mutex_);
    if (const std::optional<Address> address = TakeCached(bytes, stream)) return *address;
  }
  Frame& frame = Borrow(bytes);
  const Lock lock(mutex_);
  HeapFor(bytes).Add(frame, round_);
  return *TakeCached(bytes, stream);
}

Frame& Allocator::Borrow(Bytes bytes) {
  const Bytes granularity = device_.info().granularity;
  const Bytes usual = std::min(IsSmall(bytes) ? kSmallFrame : kLargeFrame,
                               lender_.RoundsAndBudget().second / kFramesInBudget);
  try {
    return lender_.Lend(RoundUp(std::max(bytes, usual), granularity));
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_OUT_OF_MEMORY && error.status() != PAGER_ERROR_BUSY) throw;
  }
  Trim();
  return lender_.Lend(RoundUp(bytes, granularity));
}

void Allocator::Free(Address address, Stream stream) {
  if (address == 0) return;
  if (!device_.lost()) RequireUsable(stream);
  {
    const Lock lock(mutex_);  // So that the fences of one stream are numbered as they are recorded.
    Heap* heap = &small_;
    std::optional<Heap::Entry> entry = heap->At(address);
    if (!entry) entry = (heap = &large_)->At(address);
    if (!entry) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "{:#x} is not the start of an allocation of this pager",
           address);
    }
    const FencePtr end = device_.lost() ? nullptr : events_.Record(stream);
    allocated_bytes_.store(allocated_bytes_ - (*entry)->second.bytes, std::memory_order_relaxed);
    heap->Free(*entry, end, round_);
    if (++frees_ % kFreesPerSweep != 0) return;
  }
  Sweep();
}

// A free bears the date of the sweep before it, so idleness counts up to the last sweep, not this
// one.
void Allocator::Sweep() {
  const uint64_t now = lender_.RoundsAndBudget().first;
  uint64_t previous = 0;
  {
    const Lock lock(mutex_);
    previous = std::exchange(round_, now);
  }
  if (now > previous && previous > kIdleSteps) GiveBack(previous - kIdleSteps - 1);
}

bool Allocator::GiveBack(uint64_t unused_since) {
  const Lock lock(mutex_);
  auto unused = small_.RemoveUnused(unused_since);
  std::ranges::move(large_.RemoveUnused(unused_since), std::back_inserter(unused));
  if (!unused.empty()) lender_.TakeBack(unused);
  return !unused.empty();
}

}  // namespace libpager
