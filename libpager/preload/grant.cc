#include "libpager/preload/grant.h"

#include <algorithm>
#include <utility>

#include "libpager/base/error.h"

namespace libpager::preload {

Grant::Grant(const Settings& settings, const std::string& uuid, Bytes device_total, Report& report)
    : report_(report) {
  if (settings.budget.empty()) return;
  budget_ = std::min(ParseSize(settings.budget, device_total), kUnlimited - 1);
  try {
    budget_ = ledger_.emplace(settings.group + "-" + uuid, budget_).budget();
  } catch (const Error& error) {
    report.Warn(Format("this process has a budget of its own: {}", error.what()));
  }
  report.budget = budget_;
}

void Grant::Update(const std::function<void(Use&, const Use&)>& change) {
  const Lock lock(mutex_);
  const auto metered = [&](Use& own, const Use& others) {
    change(own, others);
    if (std::atomic<uint64_t>* meter = meter_) *meter = own.device - overhead_;
  };
  ledger_ ? ledger_->Update(metered) : metered(alone_, {});
}

int64_t Grant::RoomBeside(const Use& own, const Use& others) const {
  return std::min(static_cast<int64_t>(budget_ - own.device - others.device),
                  static_cast<int64_t>(cap_ - own.device));
}

// Under the lock, so that no charge that the old cap allowed comes after it.
void Grant::SetCap(Bytes cap) {
  const Lock lock(mutex_);
  cap_ = cap;
}

Bytes Grant::Held() {
  Bytes held = 0;
  Update([&](const Use& own, const Use&) { held = own.device; });
  return held;
}

bool Grant::Charge(Bytes bytes) {
  bool fits = false;
  Update([&](Use& own, const Use& others) {
    fits = bytes == 0 || std::cmp_less_equal(bytes, RoomBeside(own, others));
    if (fits) own.device += bytes;
  });
  if (fits) report_.on_device.Add(bytes);
  return fits;
}

void Grant::Overdraw(Bytes bytes) {
  Update([&](Use& own, const Use&) { own.device += bytes; });
  report_.on_device.Add(bytes);
}

void Grant::Refund(Bytes bytes) {
  report_.on_device.Remove(bytes);
  Update([&](Use& own, const Use&) { own.device -= bytes; });
}

void Grant::SetOverhead(Bytes bytes) {
  Update([&](Use& own, const Use&) { own.device += bytes - overhead_.exchange(bytes); });
}

int64_t Grant::Room() {
  int64_t room = 0;
  Update([&](const Use& own, const Use& others) { room = RoomBeside(own, others); });
  return room;
}

Bytes Grant::Charged() {
  Bytes charged = 0;
  Update(
      [&](const Use& own, const Use& others) { charged = own.device + others.device - overhead_; });
  return charged;
}

void Grant::AddAllocated(Bytes bytes) {
  report_.allocated.Add(bytes);
  Update([&](Use& own, const Use&) { own.allocated += bytes; });
}

void Grant::RemoveAllocated(Bytes bytes) {
  report_.allocated.Remove(bytes);
  Update([&](Use& own, const Use&) { own.allocated -= bytes; });
}

void Grant::Limit(Bytes& free, Bytes& total) {
  if (!is_limited()) return;
  total = std::min(total, budget_);
  Update([&](const Use& own, const Use& others) {
    free = Less(total, own.allocated + others.allocated);
  });
}

void Grant::Leave() {
  const Lock lock(mutex_);
  if (ledger_) ledger_->Leave();
}

}  // namespace libpager::preload
