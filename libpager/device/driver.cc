#include "libpager/device/driver.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "libpager/base/error.h"

namespace libpager::gpu {

std::string Driver::Describe(Outcome outcome) const {
  const char* error = NameOfError(outcome.result);
  return Format("{} failed with {} ({})", outcome.call,
                error != nullptr ? error : "an unknown error", outcome.result);
}

void Driver::Require(Outcome outcome) const {
  if (outcome.result == kSuccess) return;
  const std::string cause = Describe(outcome);
  Leave({}, outcome.result);
  Fail(outcome.result == kOutOfMemory ? PAGER_ERROR_OUT_OF_MEMORY : PAGER_ERROR_NO_DEVICE, "{}",
       cause);
}

int Driver::CountDevices() const {
  int count = 0;
  Require(cuDeviceGetCount(&count));
  return count;
}

int Driver::FindDevice(int ordinal) const {
  if (const int count = CountDevices(); ordinal >= count) {
    std::string vendor = name();
    std::ranges::transform(vendor, vendor.begin(), [](char c) { return std::toupper(c); });
    Fail(PAGER_ERROR_NO_DEVICE, "this machine has {} {} device{}", count, vendor,
         count == 1 ? "" : "s");
  }
  int device = 0;
  Require(cuDeviceGet(&device, ordinal));
  return device;
}

bool Driver::Attribute(int attribute, int device) const {
  int value = 0;
  Require(cuDeviceGetAttribute(&value, attribute, device));
  return value != 0;
}

bool IsSticky(Result result) {
  // clang-format off
  constexpr std::array kSticky{kDeinitialized, 214, 220, 226, 700, 702, 709, 710, 714, 715, 716,
                               717, 718, 719, 721, 810, 911};
  // clang-format on
  return std::ranges::find(kSticky, result) != kSticky.end();
}

}  // namespace libpager::gpu
