#pragma once

#include "libpager/preload/mover.h"
#include "libpager/preload/shared.h"

namespace libpager::preload {

// Which of a device's slices are on it, so that it stays within its budget. Its caller holds the
// shim's lock.
class Placement {
 public:
  enum class Victims { kWeights, kAny };

  Placement(Shared& shared, const Runtime& runtime, int ordinal, Grant& grant);

  // Made when it is needed, and again once its context has gone.
  SideStream& side_stream();
  bool has_side_stream() const { return side_stream_ != nullptr; }
  // `created` is null for the primary context. Returns whether the side stream was in it.
  bool ForgetContext(Context created);

  MemoryCalls& calls() { return calls_; }
  Bytes granularity() const { return granularity_; }
  Bytes slice_bytes() const { return slice_bytes_; }
  // The budget, or the whole device.
  Bytes capacity() const { return capacity_; }
  double link_rate() const { return link_rate_; }
  Bytes spilled_bytes() const { return mover_.spilled_bytes(); }
  bool may_spill() const { return may_spill_; }
  bool has_virtual_memory() const { return has_virtual_memory_; }
  bool can_move() const { return can_move_; }
  // Some ROCm releases refuse mappings of different sizes in one range.
  bool needs_equal_slices() const { return runtime_.vendor() == Vendor::kHip; }

  // Gives the block slices of at most `slice_bytes`, and each its memory.
  void Fill(Block& block, Bytes slice_bytes);
  void Empty(Block& block) noexcept;
  const std::set<Block*>& blocks() const { return blocks_; }
  // Those that can move, on the device or in host memory.
  std::vector<Slice*> Movable(bool spilled) const;

  // What can be added to the device. It is negative if something must go.
  int64_t Room();
  // Spills until there is that much room, or as far as it can.
  void MakeRoom(Bytes bytes, Victims victims);
  // Counts what the driver has taken for itself since the first allocation, such as kernels.
  void CountOverhead();
  // The driver takes that without asking, so more is left free while new kernels keep coming.
  void ExpectCode();
  // To be called now and then. It takes two calls with no new kernel between them.
  void NarrowMargin();

  // As Mover::Exchange. Nothing moves if the program cannot be held now.
  void Exchange(std::span<Slice* const> out, std::span<Slice* const> in, Mover::Stay stay);

 private:
  static constexpr int kWideMargins = 2;

  // Why host memory cannot stand in for the device's, if it cannot. It also times the link.
  std::string TestSpilling();
  bool CarriesPattern(Bytes bytes);

  Shared& shared_;
  const Runtime& runtime_;
  const int ordinal_;
  Grant& grant_;
  MemoryCalls calls_;
  Mover mover_;
  SideStream* side_stream_ = nullptr;
  std::vector<SideStream*> retired_streams_;  // So that a leak checker in the program stays quiet.

  Bytes granularity_ = 0;
  Bytes capacity_ = 0;
  Bytes slice_bytes_ = 0;
  Bytes left_to_driver_ = 0;
  double link_rate_ = 25e9;  // Bytes a second. This guess stays if it cannot be measured.
  bool may_spill_ = false;
  bool has_virtual_memory_ = false;
  bool can_move_ = false;
  Bytes free_with_no_charges_ = 0;
  int wide_margins_left_ = kWideMargins;
  uint32_t slices_made_ = 0;
  std::set<Block*> blocks_;
};

}  // namespace libpager::preload
