#pragma once

#include "libpager/alloc/allocator.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {

// Stands in for the driver's memory pools, whose memory could neither be counted exactly nor
// spilled. It is the linked allocator, on blocks of a card. Thread-safe; its caller must not hold
// the shim's lock.
class Pool final : private Lender {
 public:
  static Pool& Of(Shim& shim, Card& card);

  Address Allocate(Bytes bytes, StreamHandle stream);
  void Free(Address address, StreamHandle stream);
  // Frees the blocks that are wholly unused and whose work has finished, or is waited for.
  void Trim(bool wait);
  // The same without waiting, if there is a card and it has a pool.
  static void TrimIdle(const Card* card);

 private:
  struct Loan : Frame {
    Block* block;
  };

  Pool(Shim& shim, Card& card)
      : shim_(shim), card_(card), bench_(card.placement().bench()), allocator_(*this) {}

  bool CanName(StreamHandle stream) const;

  Device& device() const override { return bench_.device(); }
  EventPool& events() override { return bench_.events(); }
  Frame& Lend(Bytes bytes) override;
  void TakeBack(std::span<const std::pair<Frame*, FenceSet>> frames) override;
  std::pair<uint64_t, Bytes> RoundsAndBudget() override {
    return {0, card_.placement().capacity()};
  }

  Shim& shim_;
  Card& card_;
  Workbench& bench_;
  Allocator allocator_;

  Mutex mutex_;
  std::map<Address, Loan> loans_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::pair<Address, FenceSet>> returned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace libpager::preload
