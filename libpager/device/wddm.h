// WDDM, Windows' driver model, gives each process a budget of video memory that changes, and moves
// what is above it to RAM without a word.
#pragma once

#include <algorithm>
#include <mutex>

#include "libpager/device/device.h"

namespace libpager {

// For what the driver takes unasked, and for what the program takes between two of our looks.
constexpr Bytes WddmMargin(Bytes total) { return std::min(512 * kMiB, total / 16); }

// Graphics may pin half of RAM. A fifth of that is left for staging, edits and other programs.
constexpr Bytes WddmPinningCap(Bytes ram, std::optional<Bytes> budget = {}) {
  return std::min(ram / 2, budget.value_or(ram)) / 5 * 4;
}

// The budgets of one GPU. Thread-safe.
class Wddm {
 public:
  // `reported` is the driver's count. It does not fail for want of an adapter, which a virtual
  // machine may not show.
  Wddm(const Library& gpu_driver, wddm::Luid luid, DeviceMemory reported);

  // The budgets are the process's, so all of its devices take turns.
  static std::mutex& TurnToTake(wddm::Segment segment);

  // Nothing if the system does not say.
  std::optional<DeviceMemory> ReadMemory() const;
  // How much more may be pinned. If the system does not say, that is left to the driver.
  Bytes ReadPinnable() const;

  Bytes PinningCap() const;
  // An APU's total is what the firmware has set aside, which is used first, and a share of RAM.
  bool IsMostlyRam() const;
  const WddmFindings& findings() const { return findings_; }

 private:
  std::optional<VideoMemory> ReadPinned() const;

  const Bytes total_;
  std::optional<VideoAdapter> adapter_;
  WddmFindings findings_;
};

}  // namespace libpager
