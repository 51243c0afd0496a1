#include "libpager/host/host_arena.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/direct_file.h"

namespace libpager {
namespace {

constexpr Bytes kUsualSlab = 64 * kMiB;  // Allocating it holds up the driver for some 20 ms.

}  // namespace

HostArena::~HostArena() {
  for (const auto& [data, slab] : slabs_) FreeSlab(data, slab.bytes);
}

// A GPU's driver pins in units of its granularity, whatever is asked for.
Bytes HostArena::granule() const {
  const DeviceInfo& device = link_.device().info();
  const Bytes usual = RoundUp(device.is_host ? 1 : device.granularity, kDirectBlock);
  return usual <= ledger_->limit() / 16 ? usual : kDirectBlock;
}

Bytes HostArena::IdleBytes() {
  const Lock lock(mutex_);
  return Less(allocated_, promised_);
}

bool HostArena::Promise(Bytes bytes, bool may_overdraw) {
  const Lock lock(mutex_);
  if (promised_ + bytes > charged_) {
    const Bytes least = RoundUp(promised_ + bytes - charged_, granule());
    const Bytes ample = std::max(least, RoundDown(std::min(charged_ / 8, kUsualSlab), granule()));
    if (ledger_->Take(ample)) {
      charged_ += ample;
    } else if (ledger_->Take(least, may_overdraw)) {
      charged_ += least;
    } else {
      return false;
    }
  }
  promised_ += bytes;
  return true;
}

void HostArena::Place(Bytes bytes, std::vector<HostSpan>& spans) {
  const Lock turn(placing_);
  for (Bytes usual = kUsualSlab;;) {
    FencePtr oldest;
    Bytes growth = 0;
    {
      const Lock lock(mutex_);
      oldest = Reap();
      while (bytes > 0) {
        const HostSpan span = TakeSpan(bytes);
        if (span.empty()) break;
        bytes -= spans.emplace_back(span).size();
      }
      if (bytes == 0) return;
      growth = std::min(charged_ - allocated_, RoundUp(std::max(bytes, usual), granule()));
      allocated_ += growth;
    }
    if (growth == 0 && oldest == nullptr) Fail(PAGER_ERROR_INTERNAL, "host memory was overbooked");
    try {
      growth > 0 ? Grow(growth) : link_.Wait(*oldest);
    } catch (const Error& error) {
      // A driver that pins little may still have room for what is needed now.
      if (error.status() != PAGER_ERROR_OUT_OF_MEMORY || growth <= RoundUp(bytes, granule())) throw;
      usual = growth / 2;
    }
  }
}

void HostArena::Grow(Bytes bytes) {
  std::byte* data = nullptr;
  try {
    data = link_.device().AllocatePinned(bytes);
  } catch (...) {
    const Lock lock(mutex_);
    allocated_ -= bytes;
    throw;
  }
  const Lock lock(mutex_);
  (slabs_[data] = {bytes}).free.Add(0, bytes);
}

// The smallest piece that is enough, or else the largest: each piece costs a copy of its own.
HostSpan HostArena::TakeSpan(Bytes most) {
  HostSpan best;
  for (const auto& [data, slab] : slabs_) {
    for (const auto& [offset, bytes] : slab.free) {
      if (best.size() < most ? bytes > best.size() : bytes >= most && bytes < best.size())
        best = {data + offset, bytes};
    }
  }
  if (best.empty()) return {};
  best = best.first(std::min<Bytes>(best.size(), most));
  auto& [data, slab] = *std::prev(slabs_.upper_bound(best.data()));
  slab.free.Take(best.data() - data, best.size());
  return best;
}

void HostArena::Release(Bytes bytes, Cooling cooling) {
  const Lock lock(mutex_);
  promised_ -= bytes;
  if (!cooling.spans.empty()) cooling_.push_back(std::move(cooling));
}

// Returns the oldest work that still guards some memory, or null.
FencePtr HostArena::Reap() {
  FencePtr oldest;
  for (auto cooling = cooling_.begin(); cooling != cooling_.end();) {
    if (FencePtr fence = link_.device().lost() ? nullptr : cooling->work.Prune()) {
      if (oldest == nullptr) oldest = std::move(fence);
      ++cooling;
      continue;
    }
    for (const HostSpan span : cooling->spans) {
      auto& [data, slab] = *std::prev(slabs_.upper_bound(span.data()));
      slab.free.Add(span.data() - data, span.size());
    }
    cooling = cooling_.erase(cooling);
  }
  return oldest;
}

void HostArena::Trim() {
  const Lock lock(mutex_);
  try {
    Reap();
  } catch (const Error& error) {
    link_.log().Debug(Format("some host memory cannot be given back yet: {}", error.what()));
  }
  for (auto entry = slabs_.begin(); entry != slabs_.end();) {
    const auto& [data, slab] = *entry;
    if (slab.free.bytes() < slab.bytes || charged_ - slab.bytes < promised_) {
      ++entry;
      continue;
    }
    charged_ -= slab.bytes;
    allocated_ -= slab.bytes;
    FreeSlab(data, slab.bytes);
    entry = slabs_.erase(entry);
  }
  const Bytes needed = std::max(promised_, allocated_);
  ledger_->GiveBack(std::exchange(charged_, needed) - needed);
}

void HostArena::FreeSlab(std::byte* data, Bytes bytes) {
  link_.slow_calls().Post([&device = link_.device(), ledger = ledger_, data, bytes] {
    device.FreePinned(data);
    ledger->GiveBack(bytes);
  });
}

std::shared_ptr<HostBuffer> HostBuffer::Promise(HostArena& arena, Bytes bytes,
                                                std::atomic<Bytes>& tally, bool may_overdraw) {
  bytes = RoundUp(bytes, kDirectBlock);
  std::shared_ptr<HostBuffer> buffer(new HostBuffer(arena, tally));
  if (!arena.Promise(bytes, may_overdraw)) return nullptr;
  buffer->bytes_ = bytes;
  tally += bytes;
  return buffer;
}

HostBuffer::~HostBuffer() {
  arena_.Release(bytes_, {std::move(spans_), std::move(work_)});
  tally_ -= bytes_;
}

void HostBuffer::Place() {
  const Lock lock(placing_);
  Bytes missing = bytes_;
  for (const HostSpan span : spans_) missing -= span.size();
  if (missing > 0) arena_.Place(missing, spans_);
  is_placed_ = true;
}

std::vector<HostSpan> HostBuffer::Spans(Bytes offset, Bytes bytes) const {
  std::vector<HostSpan> parts;
  for (const HostSpan span : spans_) {
    if (offset < span.size() && bytes > 0) {
      parts.push_back(span.subspan(offset, std::min(bytes, span.size() - offset)));
      bytes -= parts.back().size();
    }
    offset = Less(offset, span.size());
  }
  return parts;
}

void HostBuffer::AddCopies(Bytes offset, Bytes bytes, Address device,
                           std::vector<Copy>& copies) const {
  for (const HostSpan span : Spans(offset, bytes)) {
    copies.push_back({device, span.data(), span.size()});
    device += span.size();
  }
}

void HostBuffer::Guard(const FencePtr& work) {
  const Lock lock(mutex_);
  work_.Add(work);
}

}  // namespace libpager
