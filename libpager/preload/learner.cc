#include "libpager/preload/learner.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "libpager/preload/settling.h"

namespace libpager::preload {
namespace {

using Range = AddressMap::Range;
using Reading = KernelProfile::Reading;

constexpr Bytes kWindowsInBudget = 32;  // Each window that is moved in costs one hold.
constexpr size_t kLongestHistory = 1 << 16;
constexpr float kRepeatedHeat = 8;

// Two steps of a model, so that each of its weights has been seen.
constexpr double kCrossingsPerSettling = 2;
constexpr double kMostLaunchesPerSettling = 8192;

// Every word of the arguments that could be a pointer, highest first, with none twice.
auto PointersIn(const Launch& launch, std::span<const size_t> parameter_sizes) {
  constexpr uint64_t kLowestAddress = uint64_t{1} << 32;
  absl::InlinedVector<uint64_t, 512> words;  // Most kernels take at most 4 KiB.
  const auto add = [&](const void* bytes, size_t size) {
    for (size_t offset = 0; bytes != nullptr && offset + sizeof(uint64_t) <= size;
         offset += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(bytes) + offset, sizeof word);
      if (word >= kLowestAddress) words.push_back(word);
    }
  };
  if (launch.parameters != nullptr) {
    for (size_t next = 0; const size_t size : parameter_sizes) add(launch.parameters[next++], size);
  } else if (launch.extra != nullptr) {
    const void* buffer = nullptr;
    size_t size = 0;
    for (void** pair = launch.extra; pair[0] != nullptr && pair[1] != nullptr; pair += 2) {
      const auto key = reinterpret_cast<uintptr_t>(pair[0]);
      if (key == kLaunchBuffer) buffer = pair[1];
      if (key == kLaunchBufferSize) size = *static_cast<size_t*>(pair[1]);
    }
    add(buffer, size);
  }
  std::ranges::sort(words, std::greater());
  words.erase(std::unique(words.begin(), words.end()), words.end());
  return words;
}

}  // namespace

Bytes Learner::window() const {
  return std::max(placement_.capacity() / kWindowsInBudget, 4 * placement_.slice_bytes());
}

// Calls visit(range, slice, bytes of it) for this device's slices.
void Learner::ForEachSlice(Ranges ranges, const auto& visit) {
  for (const Range& range : ranges) {
    shared_.addresses.ForEachSlice(range.begin, range.end, [&](Slice& slice, Bytes part) {
      if (placement_.blocks().contains(slice.block)) visit(range, slice, part);
    });
  }
}

std::optional<Learner::Trial> Learner::BeforeLaunch(const Launch& launch) {
  // A kernel's first launch loads it. What that took shows at the next launch.
  const bool is_new = !parameter_sizes_.contains(launch.kernel);
  if (std::exchange(loaded_kernel_, is_new) || is_new) placement_.ExpectCode();
  std::optional<std::vector<size_t>>& sizes = parameter_sizes_[launch.kernel];
  if (is_new) sizes = runtime_.ParameterSizes(launch.kernel);
  if (!sizes) return BeforeUnseenLaunch(), std::nullopt;
  ranges_.clear();
  const AddressMap::Limits limits{.longest_guess = window(),
                                  .largest_tensor = placement_.capacity() / 2};
  // From the highest, since each pointer ends the tensor below it.
  for (const uint64_t word : PointersIn(launch, *sizes)) {
    if (const auto range = shared_.addresses.Name(word, limits)) ranges_.push_back(*range);
  }

  const KernelOnGrid launched{launch.kernel,
                              static_cast<int>(std::bit_width(launch.thread_blocks))};
  KernelProfile& profile = profiles_[launched];
  const bool has_captures = shared_.gate.has_captures();
  if (has_captures && runtime_.IsCapturing(launch.stream)) {
    has_seen_capture_ = true;
    Warm(ranges_, profile, &Slice::graph_heat);
    return {};
  }
  CountLaunch();

  KernelProfile::Named named;
  ForEachSlice(ranges_, [&](const Range& range, const Slice& slice, Bytes part) {
    if (slice.is_spilled())
      (range.was_uploaded ? named.spilled_uploads : named.spilled_guesses) += part;
    if (!slice.is_spilled() && range.was_uploaded) named.resident_uploads += part;
  });
  const bool is_telling =
      named.spilled_uploads + named.spilled_guesses >= placement_.slice_bytes() / 4 ||
      named.resident_uploads >= window();
  if (is_telling && !has_captures && profile.IsDue(named)) return Trial{launched, ranges_, named};
  Warm(ranges_, profile, &Slice::heat);
  if (profile.reading() == Reading::kRepeated) BringIn(ranges_);
  return {};
}

void Learner::AfterTrial(const Trial& trial, std::optional<Seconds> time) {
  KernelProfile& profile = profiles_[trial.launched];
  profile.Judge(trial.named, time, placement_.link_rate());
  Warm(trial.ranges, profile, &Slice::heat);
  constexpr std::array kReadings{"once", "sparsely", "repeatedly"};
  shared_.log.Debug(
      Format("kernel {} took {} on {} of spilled uploads and at most {} more: it reads them {}",
             trial.launched.kernel, time ? FormatDuration(*time) : "too long",
             FormatSize(trial.named.spilled_uploads), FormatSize(trial.named.spilled_guesses),
             kReadings[static_cast<size_t>(profile.reading())]));
}

void Learner::Warm(Ranges ranges, const KernelProfile& profile, float Slice::* heat) {
  const Reading reading = profile.reading();
  const Range* previous = nullptr;
  ForEachSlice(ranges, [&](const Range& range, Slice& slice, Bytes part) {
    const bool is_first = std::exchange(previous, &range) != &range;
    if (range.was_uploaded ? reading == Reading::kSparse : !is_first && !profile.reads_guesses())
      return;
    slice.*heat += (reading == Reading::kRepeated ? kRepeatedHeat : 1) * static_cast<float>(part) /
                   static_cast<float>(slice.bytes);
    if (slice.is_spilled() && heat == &Slice::heat) traffic_ += static_cast<double>(part);
  });
}

// Moves in what the launch names, and with it what came next the last time.
void Learner::BringIn(Ranges ranges) {
  std::vector<Slice*> in;
  std::set<Slice*> kept;
  Bytes missing = 0;
  uint64_t last_time = 0;
  ForEachSlice(ranges, [&](const Range&, Slice& slice, Bytes) {
    if (!slice.block->can_move() || !kept.insert(&slice).second) return;
    if (slice.is_spilled() && missing < placement_.capacity() / 2) {
      in.push_back(&slice);
      missing += slice.bytes;
      // Activations come up many times in a step, so a weight says more about where we are.
      if (last_time == 0 || slice.kind() == Slice::Kind::kWeight) last_time = slice.last_noted;
    }
    history_.push_back(HomeOf(slice));
    slice.last_noted = forgotten_ + history_.size();
  });
  for (; history_.size() > kLongestHistory; ++forgotten_) history_.pop_front();
  if (in.empty()) return;
  if (last_time > forgotten_) LookAhead(last_time - forgotten_, missing, in, kept);

  std::vector<Slice*> resident = placement_.Movable(/*spilled=*/false);
  std::erase_if(resident, [&](Slice* slice) { return kept.contains(slice); });
  const Swap swap = PlanVisit(in, std::move(resident), placement_.Room());
  placement_.Exchange(swap.out, swap.in, Mover::Stay::kBrief);
}

void Learner::LookAhead(uint64_t place, Bytes missing, std::vector<Slice*>& in,
                        std::set<Slice*>& kept) {
  Bytes spanned = missing;
  for (; place < history_.size() && missing < window() && spanned < placement_.capacity() / 2;
       ++place) {
    const Range next{history_[place], history_[place] + 1, false};
    ForEachSlice({&next, 1}, [&](const Range&, Slice& slice, Bytes) {
      if (!slice.block->can_move() || !kept.insert(&slice).second) return;
      spanned += slice.bytes;
      if (!slice.is_spilled()) return;
      in.push_back(&slice);
      missing += slice.bytes;
    });
  }
}

void Learner::BeforeGraphLaunch() {
  // A graph that was built node by node has named nothing.
  is_blind_ |= !has_seen_capture_;
  CountLaunch();
  for (Block* block : placement_.blocks()) {
    for (Slice& slice : block->slices) {
      slice.heat += slice.graph_heat;
      if (slice.is_spilled())
        traffic_ += std::min(slice.graph_heat, 1.0F) * static_cast<double>(slice.bytes);
    }
  }
}

void Learner::BeforeUnseenLaunch() {
  is_blind_ = true;
  CountLaunch();
}

void Learner::CountLaunch() {
  const double enough = kCrossingsPerSettling * static_cast<double>(placement_.spilled_bytes());
  traffic_ += enough / kMostLaunchesPerSettling;
  if (traffic_ >= enough && !shared_.gate.has_captures()) Settle();
}

void Learner::Settle() {
  traffic_ = 0;
  placement_.NarrowMargin();
  std::vector<Slice*> spilled = placement_.Movable(/*spilled=*/true);
  if (!std::exchange(is_blind_, false))
    std::erase_if(spilled, [](const Slice* slice) { return slice->heat == 0; });
  const Swap swap =
      PlanSettling(std::move(spilled), placement_.Movable(/*spilled=*/false), placement_.Room());
  for (Block* block : placement_.blocks()) {
    for (Slice& slice : block->slices) Cool(slice);
  }
  placement_.Exchange(swap.out, swap.in, Mover::Stay::kLasting);
}

void Learner::ForgetKernels() {
  parameter_sizes_.clear();
  profiles_.clear();
}

}  // namespace libpager::preload
