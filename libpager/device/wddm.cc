#include "libpager/device/wddm.h"

#include <array>
#include <limits>

#include "libpager/base/error.h"
#include "libpager/os/host_memory.h"

namespace libpager {

Wddm::Wddm(const Library& gpu_driver, wddm::Luid luid, DeviceMemory reported)
    : total_(reported.total), findings_{.drivers_free = reported.free} {
  try {
    adapter_.emplace(gpu_driver, luid);
  } catch (const Error& error) {
    findings_.why_no_budget = error.what();
    return;
  }
  findings_.memory = adapter_->ReadMemory(wddm::Segment::kLocal);
  findings_.pinned = ReadPinned();
  findings_.schedules_in_hardware = adapter_->SchedulesInHardware();
}

std::mutex& Wddm::TurnToTake(wddm::Segment segment) {
  static auto* const turns = new std::array<std::mutex, 2>;  // A pager may outlive static objects.
  return (*turns)[static_cast<size_t>(segment)];
}

std::optional<DeviceMemory> Wddm::ReadMemory() const {
  const auto memory = adapter_ ? adapter_->ReadMemory(wddm::Segment::kLocal) : std::nullopt;
  if (!memory) return {};
  const Bytes budget = std::min(memory->budget, total_);
  return DeviceMemory{Less(budget, memory->usage), total_, Less(memory->usage, budget)};
}

// An integrated GPU has no such budget: all of its memory is local.
std::optional<VideoMemory> Wddm::ReadPinned() const {
  const auto pinned = adapter_ ? adapter_->ReadMemory(wddm::Segment::kNonLocal) : std::nullopt;
  return pinned && pinned->budget > 0 ? pinned : std::nullopt;
}

Bytes Wddm::ReadPinnable() const {
  const std::optional<VideoMemory> pinned = ReadPinned();
  return pinned ? Less(pinned->budget, pinned->usage) : std::numeric_limits<Bytes>::max();
}

Bytes Wddm::PinningCap() const {
  const std::optional<VideoMemory>& pinned = findings_.pinned;
  return WddmPinningCap(ReadHostMemory().total,
                        pinned ? std::optional(pinned->budget) : std::nullopt);
}

bool Wddm::IsMostlyRam() const {
  return !adapter_ || adapter_->ReadDedicated().value_or(0) <= total_ / 2;
}

}  // namespace libpager
