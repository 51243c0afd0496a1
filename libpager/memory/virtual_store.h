#pragma once

#include "libpager/memory/frame_store.h"

namespace libpager {

// Each frame is an allocation of the driver's, which any number of pages may be mapped to.
class AliasedStore : public FrameStore {
 public:
  explicit AliasedStore(Device& device) : device_(device) {}

  bool keeps_addresses() const override { return true; }
  Address Reserve(Bytes bytes) override { return device_.Reserve(bytes); }
  void Unreserve(Address address, Bytes bytes) noexcept override;
  void Release(Frame& frame, Bytes bytes) override;
  void Unmap(Page& page) override;
  void Commit(Page& page, const Descriptor* exported) override;
  void Commit(Frame& frame) override;
  bool is_releasing() const override { return pending_calls_ > 0; }
  Obstacle Reap() override;

 private:
  void GiveBack(std::function<void()> call);
  void FinishGivingBack() ABSL_EXCLUSIVE_LOCKS_REQUIRED(calling_);
  Memory MemoryOf(Frame& frame) ABSL_EXCLUSIVE_LOCKS_REQUIRED(calling_);

  Device& device_;
  Mutex calling_;  // Held over the driver's calls, and so never under the pager's lock.
  Mutex mutex_;
  std::deque<std::function<void()>> giving_back_ ABSL_GUARDED_BY(mutex_);
  std::atomic<size_t> pending_calls_ = 0;
};

// The same, with one page to a frame.
class UnaliasedStore final : public AliasedStore {
 public:
  using AliasedStore::AliasedStore;

  bool remaps_ring() const override { return true; }
  // ROCm, which this path is for, is not known to take a copy that spans two mappings.
  void Create(Frame& frame) override { frame.chunk = frame.serial; }
  Page* Displaced(const Frame& frame) const override {
    return frame.mapped.empty() ? nullptr : frame.mapped.back();
  }
};

}  // namespace libpager
