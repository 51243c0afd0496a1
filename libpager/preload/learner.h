#pragma once

#include <deque>
#include <unordered_map>

#include "libpager/preload/kernel_profile.h"
#include "libpager/preload/placement.h"

namespace libpager::preload {

struct Launch {
  Function kernel;
  uint64_t thread_blocks;
  StreamHandle stream;
  void** parameters;
  void** extra;
};

// Watches a device's launches while something is spilled, and moves slices to where they serve
// best. Nothing that it believes affects any byte. Its caller holds the shim's lock.
class Learner {
 public:
  // A kernel on a much larger grid may read otherwise.
  struct KernelOnGrid {
    Function kernel;
    int grid_bits;  // Of its number of thread blocks.

    auto operator<=>(const KernelOnGrid&) const = default;
  };

  // A launch that is to be timed.
  struct Trial {
    KernelOnGrid launched;
    std::vector<AddressMap::Range> ranges;
    KernelProfile::Named named;
  };

  Learner(Shared& shared, const Runtime& runtime, Placement& placement)
      : shared_(shared), runtime_(runtime), placement_(placement) {}

  std::optional<Trial> BeforeLaunch(const Launch& launch);
  void AfterTrial(const Trial& trial, std::optional<Seconds> time);
  void BeforeGraphLaunch();
  // For a launch whose arguments are out of sight.
  void BeforeUnseenLaunch();
  // Once a module has gone, its kernels' handles may come back as others'.
  void ForgetKernels();

 private:
  using Ranges = std::span<const AddressMap::Range>;

  Bytes window() const;
  void ForEachSlice(Ranges ranges, const auto& visit);
  void Warm(Ranges ranges, const KernelProfile& profile, float Slice::* heat);
  void BringIn(Ranges ranges);
  void LookAhead(uint64_t place, Bytes missing, std::vector<Slice*>& in, std::set<Slice*>& kept);
  void CountLaunch();
  void Settle();

  Shared& shared_;
  const Runtime& runtime_;
  Placement& placement_;
  std::unordered_map<Function, std::optional<std::vector<size_t>>> parameter_sizes_;
  std::map<KernelOnGrid, KernelProfile> profiles_;
  std::vector<AddressMap::Range> ranges_;

  // The slices that kernels read repeatedly, in the order of their launches.
  std::deque<Address> history_;
  uint64_t forgotten_ = 0;

  double traffic_ = 0;     // Bytes that have crossed the link since the last settling.
  bool is_blind_ = false;  // Since then, a launch may have used what it did not name.
  bool has_seen_capture_ = false;
  bool loaded_kernel_ = false;
};

}  // namespace libpager::preload
