#include "libpager/host/pinning_budget.h"

#include "libpager/base/format.h"
#include "libpager/plan/sources.h"

namespace libpager {
namespace {

// Locked page cache still counts as available RAM, so a later pager cannot see an earlier one's.
std::atomic<Bytes> taken_by_default_budgets = 0;

}  // namespace

PinningBudget::PinningBudget(std::optional<Bytes> limit, const HostMemory& host,
                             std::optional<Bytes> cap)
    : limit_(limit.value_or(DefaultHostBudget(host.available))),
      reason_(limit ? "as set" : Format("{} leaves {}", host.limit, FormatSize(host.available))),
      is_capped_(cap && *cap < limit_),
      taken_(limit ? taken_here_ : taken_by_default_budgets) {
  if (!is_capped_) return;
  limit_ = *cap;
  reason_ = "Windows caps pinned memory";
}

bool PinningBudget::Take(Bytes bytes) {
  Bytes taken = taken_;
  do {
    if (taken + bytes > limit_) return false;
  } while (!taken_.compare_exchange_weak(taken, taken + bytes));
  return true;
}

}  // namespace libpager
