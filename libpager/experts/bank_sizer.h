#pragma once

#include "libpager/experts/expert_sources.h"

namespace libpager {

// Gives an expert cache the part of its vbar's budget that the other weights leave. One thread at a
// time may call it.
class BankSizer {
 public:
  // Slot 0 is zeros. Then come those of a layer that the host fetches, and then the cache's own.
  struct Slots {
    uint32_t passing = 0;
    uint32_t cached = 0;

    uint32_t all() const { return 1 + passing + cached; }
    bool operator==(const Slots&) const = default;
  };

  BankSizer(Vbar& vbar, const ExpertMap& map, const ExpertSources& sources);

  // Makes the least bank a part of the smallest budget, so that a pin can always run.
  void Claim(Slots least);
  // That for a pin of so many different experts, unless it has been claimed.
  void ClaimFor(uint32_t distinct);
  void NoteNewSources() { claimed_ = {}; }

  // Returns whether it is a new one, which then calls `check`. `uses` counts towards a step.
  bool Fit(size_t uses, const std::function<void()>& check);

  // For when other leases or allocations leave the bank no place: makes it smaller, until they have
  // ended or the budget changes. Returns false if it is the least already.
  bool Halve();

  // These change under the pager's lock too. There is no bank before the first Fit.
  Slots slots() const { return slots_; }
  const std::shared_ptr<const GraphFootprint>& footprint() const { return footprint_; }
  PackedBufferPage& buffer() const { return *footprint_->buffers.front().page; }

 private:
  Bytes BytesFor(Slots slots) const;
  Bytes SlackFor(Slots slots) const;
  bool IsCrowded() const;
  Slots SlotsToHave();
  void Replace(Slots slots, const std::function<void()>& check);

  Pager& pager_;
  AddressSpace& space_;
  const ExpertMap& map_;
  const ExpertSources& sources_;
  const Bytes dense_bytes_;
  const Bytes unit_;  // Of a bank's size.
  const std::shared_ptr<const Constant> zeros_;
  Slots claimed_;
  std::optional<Bytes> spare_;  // As the last pin saw it, and what that is room for.
  Slots in_spare_;
  std::optional<uint32_t> most_cached_;  // While it is crowded.
  Slots slots_;
  std::shared_ptr<const GraphFootprint> footprint_;
};

}  // namespace libpager
