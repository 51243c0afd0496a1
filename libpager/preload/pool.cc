#include "libpager/preload/pool.h"

#include <absl/cleanup/cleanup.h>

namespace libpager::preload {
namespace {

Stream AsStream(StreamHandle stream) { return Stream{reinterpret_cast<uintptr_t>(stream)}; }

}  // namespace

Pool& Pool::Of(Shim& shim, Card& card) {
  if (Pool* pool = card.pool) return *pool;
  const Lock lock(shim.mutex);
  if (card.pool == nullptr) card.pool = new Pool(shim, card);
  return *card.pool;
}

// The allocator's calls run in the side stream's context, where a default stream is another stream.
// A thread with no context has none of its own, and may still free.
bool Pool::CanName(StreamHandle stream) const {
  return !IsDefaultStream(stream) || side_stream_.IsCurrent() || !card_.runtime().CurrentDevice();
}

Address Pool::Allocate(Bytes bytes, StreamHandle stream) {
  const Address address = AllocateBehind(bytes, stream);
  const Lock lock(mutex_);
  allocated_.insert(address);
  return address;
}

Address Pool::AllocateBehind(Bytes bytes, StreamHandle stream) {
  if (CanName(stream)) return allocator_.Allocate(bytes, AsStream(stream));
  const Address address = allocator_.Allocate(bytes, side_stream_.stream());
  const Result result = card_.runtime().synchronize_stream(side_stream_.handle());
  if (result != kSuccess) allocator_.Free(address, side_stream_.stream());
  Require(result);
  return address;
}

// The address leaves the set first, since another thread may be given it at once.
void Pool::Free(Block& block, Address address, StreamHandle stream) {
  if (is_retired_) AwaitStream(stream);
  bool is_spent = false;
  {
    const Lock lock(mutex_);
    Require(allocated_.erase(address) != 0 ? kSuccess : kInvalidValue);
    is_spent = is_retired_ && !HoldsAny(block);
  }
  if (is_spent) {
    const Lock lock(shim_.mutex);
    shim_.addresses.Remove(block.mappings[0].address);
    card_.Destroy(block);
  }
  if (is_retired_) return;
  absl::Cleanup restore = [&] {
    const Lock lock(mutex_);
    allocated_.insert(address);
  };
  FreeBehind(address, stream);
  std::move(restore).Cancel();
}

void Pool::AwaitStream(StreamHandle stream) const {
  const Runtime& runtime = card_.runtime();
  if (IsDefaultStream(stream) && !runtime.CurrentDevice()) return;
  Require(runtime.IsCapturing(stream) ? kInvalidValue : kSuccess);
  Require(runtime.synchronize_stream(stream));
}

bool Pool::HasAllocationsIn(const Block& block) {
  const Lock lock(mutex_);
  return HoldsAny(block);
}

bool Pool::HoldsAny(const Block& block) const {
  const auto first = allocated_.lower_bound(block.mappings[0].address);
  return first != allocated_.end() && *first - block.mappings[0].address < block.bytes;
}

void Pool::FreeBehind(Address address, StreamHandle stream) {
  try {
    if (CanName(stream)) return allocator_.Free(address, AsStream(stream));
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_DEVICE) throw;
  }
  // Our events cannot be recorded on a stream of another context.
  AwaitStream(stream);
  allocator_.Free(address, side_stream_.stream());
}

Frame& Pool::Lend(Bytes bytes) {
  Loan loan;
  shim_.WithRoom(card_, bytes, [&] {
    side_stream_.Within([&] { loan.block = &card_.AllocateForPool(bytes); });
    loan.address = loan.block->mappings[0].address;
    loan.bytes = bytes;
  });
  const Lock lock(mutex_);
  return loans_[loan.address] = loan;
}

void Pool::TakeBack(std::span<const std::pair<Frame*, FenceSet>> frames) {
  const Lock lock(mutex_);
  for (const auto& [frame, work] : frames) returned_.emplace_back(frame->address, work);
}

void Pool::TrimIdle(Shim& shim, const Card* card) {
  const auto contexts = shim.KeepContexts();
  Pool* pool = card != nullptr ? card->pool.load() : nullptr;
  if (pool == nullptr) return;
  const Discreet discreet(card->runtime());
  pool->Trim(/*wait=*/false);
}

void Pool::Trim(bool wait) {
  if (shim_.gate.has_captures()) return;
  allocator_.Trim();
  std::vector<Block*> unused;
  {
    const Lock lock(mutex_);
    for (auto next = returned_.begin(); next != returned_.end();) {
      if (!wait && next->second.Prune() != nullptr) {
        ++next;
        continue;
      }
      unused.push_back(loans_.extract(next->first).mapped().block);
      next = returned_.erase(next);
    }
  }
  for (Block* block : unused) {
    {
      const Lock lock(shim_.mutex);
      shim_.addresses.Remove(block->mappings[0].address);
      if (!wait && block->kind == Block::Kind::kSliced) {
        card_.Destroy(*block);
        continue;
      }
    }
    shim_.Free(*block);  // It waits for the whole device, and so for the block's own work.
  }
}

}  // namespace libpager::preload
