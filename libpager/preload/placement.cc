#include "libpager/preload/placement.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "libpager/os/clock.h"
#include "libpager/preload/bypass.h"

namespace libpager::preload {
namespace {

// Mapping calls cost by the slice, and a move takes in whole slices.
constexpr Bytes kLargestSlice = 32 * kMiB;
constexpr Bytes kSlicesInBudget = 64;
constexpr Bytes kTestedBytes = 8 * kMiB;  // The least at which a copy reaches the link's rate.
constexpr int kTimedCopies = 3;

// The driver loads kernels when they are first launched, and fails if the device is full.
constexpr Bytes kMostLeftToDriver = 256 * kMiB;
constexpr Bytes kWideMarginsInBudget = 32;
constexpr Bytes kNarrowMarginsInBudget = 256;
// Other programs move the driver's count too, so only this much is put down to ours.
constexpr Bytes kOverheadsInBudget = 16;

// Its multiples are spread evenly, wherever they stop.
constexpr uint32_t kGoldenRatio = 0x9e3779b9;

}  // namespace

Placement::Placement(Shared& shared, const Runtime& runtime, int ordinal, Grant& grant)
    : shared_(shared),
      runtime_(runtime),
      ordinal_(ordinal),
      grant_(grant),
      calls_(runtime, ordinal, shared.pinning),
      mover_(calls_, grant, shared.report) {
  Device& device = side_stream().device();
  const Bytes total = device.ReadMemory().total;
  granularity_ = device.info().granularity;
  has_virtual_memory_ = device.info().path != MemoryPath::kPlain;
  capacity_ = std::min(total, grant.budget());
  slice_bytes_ =
      RoundUp(std::clamp(capacity_ / kSlicesInBudget, Bytes{1}, kLargestSlice), granularity_);
  left_to_driver_ = std::min(kMostLeftToDriver, total / kSlicesInBudget);
  // Where the device's memory is the host's, there is nowhere to spill to.
  may_spill_ = shared.settings.spills && !device.info().is_unified;
  if (!may_spill_) return;
  const std::string fault = TestSpilling();
  can_move_ = fault.empty();
  shared.log.Info(can_move_ ? Format("{} spills slices of {}, over a link of {:.1f} GB/s",
                                     device.info().name, FormatSize(slice_bytes_), link_rate_ / 1e9)
                            : Format("{} spills whole allocations, which cannot move: {}",
                                     device.info().name, fault));
  free_with_no_charges_ = device.ReadMemory().free + grant.Charged();
}

std::string Placement::TestSpilling() {
  if (!has_virtual_memory_) return "it takes the plain memory path";
  const Bytes bytes = RoundUp(std::min(kTestedBytes, slice_bytes_), granularity_);
  try {
    bool carries = false;
    side_stream().Within([&] { carries = CarriesPattern(bytes); });
    return carries ? "" : "host memory lost what was copied to it";
  } catch (const Refusal& refusal) {
    return runtime_.driver().Describe({"mapping host memory", refusal.result});
  } catch (const Error& error) {
    return error.what();
  }
}

// Through `bytes` of host memory at a device address, and as much on the device.
bool Placement::CarriesPattern(Bytes bytes) {
  SideStream& side = side_stream();
  Device& device = side.device();
  HostCopy host = calls_.CreateOnHost(bytes);
  const absl::Cleanup release_host = [&] { calls_.ReleaseOnHost(host, bytes); };
  const Address there = calls_.ShowAtShadow(host, bytes);
  const Address here = device.Allocate(bytes);
  const absl::Cleanup free_here = [&] { device.Free(here, bytes); };  // It waits for the copies.

  const ChecksumWord written = ChecksumTerm(there, here);
  ChecksumWord read = 0;
  const Bytes offset = bytes - sizeof written;
  device.Upload(side.stream(), here + offset, reinterpret_cast<const std::byte*>(&written),
                sizeof written);
  side.Copy(there, here, bytes);
  device.Upload(side.stream(), here + offset, reinterpret_cast<std::byte*>(&read), sizeof read);
  side.Finish();
  // The best of a few, since other programs may be using the link.
  double best_rate = 0;
  for (int round = 0; round < kTimedCopies; ++round) {
    const std::optional<Seconds> time = runtime_.Time(
        side.handle(), Seconds(0), [&] { side.Copy(here, there, bytes); }, [&] { side.Finish(); });
    if (time > Seconds(0))
      best_rate = std::max(best_rate, static_cast<double>(bytes) / time->count());
  }
  device.Download(side.stream(), reinterpret_cast<std::byte*>(&read), here + offset, sizeof read);
  side.Finish();
  if (best_rate > 0) link_rate_ = best_rate;
  return read == written;
}

SideStream& Placement::side_stream() {
  if (side_stream_ == nullptr) side_stream_ = new SideStream(runtime_, ordinal_, shared_.log);
  return *side_stream_;
}

bool Placement::ForgetContext(Context created) {
  if (side_stream_ == nullptr || side_stream_->created_context() != created) return false;
  retired_streams_.push_back(std::exchange(side_stream_, nullptr));
  return true;
}

void Placement::Fill(Block& block, Bytes slice_bytes) {
  // A large newcomer may be one more weight, so only weights give way to it.
  const bool is_large = block.bytes > capacity_ / 8 && !block.is_fixed;
  MakeRoom(block.bytes, is_large ? Victims::kWeights : Victims::kAny);
  for (Bytes offset = 0; offset < block.bytes; offset += slice_bytes) {
    block.slices.push_back({.block = &block,
                            .offset = offset,
                            .bytes = std::min(slice_bytes, block.bytes - offset),
                            .spread = ++slices_made_ * kGoldenRatio});
  }
  std::vector<Slice*> order;
  order.reserve(block.slices.size());
  for (Slice& slice : block.slices) order.push_back(&slice);
  std::ranges::sort(order, std::greater(), &Slice::spread);

  absl::Cleanup undo = [&] { Empty(block); };
  int64_t room = block.is_fixed ? static_cast<int64_t>(block.bytes) : Room();
  for (Slice* slice : order) {
    if (std::cmp_greater_equal(room, slice->bytes) && mover_.PutOnDevice(*slice)) {
      room -= static_cast<int64_t>(slice->bytes);
    } else {
      Require(block.is_fixed ? kOutOfMemory : kSuccess);
      mover_.PutOnHost(*slice);
    }
  }
  blocks_.insert(&block);
  std::move(undo).Cancel();
}

void Placement::Empty(Block& block) noexcept {
  for (Slice& slice : block.slices) mover_.Release(slice);
  block.slices.clear();
  blocks_.erase(&block);
}

std::vector<Slice*> Placement::Movable(bool spilled) const {
  std::vector<Slice*> slices;
  for (Block* block : blocks_) {
    if (!block->can_move()) continue;
    for (Slice& slice : block->slices) {
      if (slice.is_spilled() == spilled) slices.push_back(&slice);
    }
  }
  return slices;
}

int64_t Placement::Room() {
  if (!may_spill_) return grant_.Room();
  return std::min(grant_.Room(),
                  static_cast<int64_t>(side_stream().device().ReadMemory().free - left_to_driver_));
}

void Placement::CountOverhead() {
  if (!can_move_ || !(grant_.is_limited() || grant_.is_capped())) return;
  const Bytes explained = side_stream().device().ReadMemory().free + grant_.Charged();
  const Bytes taken = Less(free_with_no_charges_, explained);
  const Bytes margin =
      capacity_ / (wide_margins_left_ > 0 ? kWideMarginsInBudget : kNarrowMarginsInBudget);
  grant_.SetOverhead(std::min(taken, capacity_ / kOverheadsInBudget) +
                     std::min(margin, kMostLeftToDriver));
}

void Placement::ExpectCode() {
  wide_margins_left_ = kWideMargins;
  MakeRoom(0, Victims::kAny);
}

void Placement::NarrowMargin() {
  wide_margins_left_ = std::max(wide_margins_left_ - 1, 0);
  MakeRoom(0, Victims::kAny);
}

void Placement::MakeRoom(Bytes bytes, Victims victims) {
  if (!can_move_) return;
  CountOverhead();
  int64_t lacking = static_cast<int64_t>(bytes) - Room();
  if (lacking <= 0) return;
  std::vector<Slice*> out = Movable(/*spilled=*/false);
  if (victims == Victims::kWeights) {
    std::erase_if(out, [](const Slice* slice) { return slice->kind() != Slice::Kind::kWeight; });
  }
  std::ranges::sort(out, {}, [](const Slice* slice) {
    return std::tuple(slice->kind(), slice->warmth(), slice->spread);
  });
  size_t count = 0;
  while (lacking > 0 && count < out.size()) lacking -= static_cast<int64_t>(out[count++]->bytes);
  out.resize(count);
  try {
    Exchange(out, {}, Mover::Stay::kLasting);
  } catch (const Refusal& refusal) {
    if (refusal.result != kOutOfMemory) throw;
  }
}

void Placement::Exchange(std::span<Slice* const> out, std::span<Slice* const> in,
                         Mover::Stay stay) {
  if (out.empty() && in.empty()) return;
  const Gate::Hold hold = shared_.gate.WhileHeld([&] {
    ++shared_.report.holds;
    const auto start = Clock::now();
    side_stream().Within([&] { mover_.Exchange(side_stream(), out, in, stay); });
    shared_.log.Debug(Format("{} slices moved out and {} in, {}, in {}", out.size(), in.size(),
                             stay == Mover::Stay::kBrief ? "for a kernel" : "to stay",
                             FormatDuration(Clock::now() - start)));
  });
  if (hold == Gate::Hold::kBypassed)
    shared_.report.Warn(Format("memory no longer moves, since {}", FindBypass().value_or("")));
  if (hold == Gate::Hold::kBusy) {
    shared_.report.Warn(
        Format("memory did not move, since the program's work took over {} to finish",
               FormatDuration(shared_.settings.patience)));
  }
}

}  // namespace libpager::preload
