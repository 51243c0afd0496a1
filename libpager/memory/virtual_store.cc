#include "libpager/memory/virtual_store.h"

#include <absl/cleanup/cleanup.h>

namespace libpager {

void AliasedStore::GiveBack(std::function<void()> call) {
  const Lock lock(mutex_);
  giving_back_.push_back(std::move(call));
  ++pending_calls_;
}

// A call that fails stays first, to be made again.
void AliasedStore::FinishGivingBack() {
  for (; pending_calls_ > 0; --pending_calls_) {
    std::function<void()>* call = nullptr;
    {
      const Lock lock(mutex_);
      call = &giving_back_.front();
    }
    (*call)();
    const Lock lock(mutex_);
    giving_back_.pop_front();
  }
}

Obstacle AliasedStore::Reap() {
  if (!is_releasing()) return {};
  return {.work = [this] {
    const Lock turn(calling_);
    FinishGivingBack();
  }};
}

// Its last unmapping may be among the pending calls.
void AliasedStore::Unreserve(Address address, Bytes bytes) noexcept {
  const auto unreserve = [this, address, bytes] { device_.Unreserve(address, bytes); };
  is_releasing() ? GiveBack(unreserve) : unreserve();
}

// A frame here is as large as each of its pages.
void AliasedStore::Release(Frame& frame, Bytes /*bytes*/) {
  if (const Address address = frame.address; address != 0) {
    GiveBack([this, address, bytes = frame.bytes] { device_.Unmap(address, bytes); });
    Unreserve(std::exchange(frame.address, 0), frame.bytes);
  }
  if (!frame.memory) return;
  GiveBack([this, memory = *frame.memory, bytes = frame.bytes] {
    holdings_->GiveBack(bytes, [&] { device_.Release(memory, bytes); });
    committed_bytes_ -= bytes;
  });
}

void AliasedStore::Unmap(Page& page) {
  if (!page.is_committed) return;
  GiveBack([this, address = page.address, bytes = page.bytes] { device_.Unmap(address, bytes); });
  page.is_committed = false;
}

Memory AliasedStore::MemoryOf(Frame& frame) {
  if (!frame.memory) {
    frame.memory = holdings_->Take(frame.bytes, [&] { return device_.Create(frame.bytes); });
    committed_bytes_ += frame.bytes;
  }
  return *frame.memory;
}

void AliasedStore::Commit(Page& page, const Descriptor* exported) {
  if (page.is_committed) return;
  const Lock turn(calling_);
  if (page.is_committed) return;  // Several fills share a packed buffer.
  FinishGivingBack();
  if (exported != nullptr) {
    device_.MapShared(page.address, *exported, page.bytes);
  } else {
    device_.Map(page.address, MemoryOf(*page.frame), page.bytes);
  }
  page.is_committed = true;
}

void AliasedStore::Commit(Frame& frame) {
  const Lock turn(calling_);
  FinishGivingBack();
  const Address address = device_.Reserve(frame.bytes);
  absl::Cleanup unreserve = [&] { device_.Unreserve(address, frame.bytes); };
  device_.Map(address, MemoryOf(frame), frame.bytes);
  std::move(unreserve).Cancel();
  frame.address = address;
}

}  // namespace libpager
