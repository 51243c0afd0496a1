#include "libpager/paging/loans.h"

#include "libpager/paging/pager.h"

namespace libpager {

Device& Loans::device() const { return pager_.device(); }

EventPool& Loans::events() { return pager_.link().events(); }

// Each model keeps the room for its largest weight, so that it can always run.
void Loans::Admit(Bytes bytes) {
  PageTable& table = pager_.table();
  const Bytes limit = std::min(pager_.budget().limit(), pager_.budget().Allowance());
  const Bytes left = Less(limit, table.bookkeeping_bytes() + table.loan_bytes());
  const Bytes for_models = pager_.scheduler().MinimumBudget();
  if (bytes > Less(left, for_models)) {
    Fail(PAGER_ERROR_OUT_OF_MEMORY,
         "cannot allocate {} in a budget of {}: allocations hold {}, and the largest weight needs "
         "{}",
         FormatSize(bytes), FormatSize(limit), FormatSize(table.loan_bytes()),
         FormatSize(for_models));
  }
  if (bytes > Less(left, table.pinned_bytes())) {
    Fail(PAGER_ERROR_BUSY,
         "the budget is busy: {} is to be allocated, and leases hold {} of the {} left",
         FormatSize(bytes), FormatSize(table.pinned_bytes()), FormatSize(left));
  }
  table.SetLoans(table.loan_bytes() + bytes);
}

Frame& Loans::Lend(Bytes bytes) {
  PageTable& table = pager_.table();
  Budget& budget = pager_.budget();
  bool admitted = false;
  Frame* frame = nullptr;
  try {
    device().ThrowIfLost();
    pager_.headroom().Follow(/*now=*/true);
    const Membership::Secured secured(
        pager_.membership(), [&] { return std::min(budget.limit(), budget.WorkingSet() + bytes); });
    pager_.lock().Overcome([&] {
      if (!admitted) {
        Admit(bytes);
        admitted = true;
        budget.Apply();
      }
      if (Obstacle planning = pager_.scheduler().UpdatePlans()) return planning;
      if (const std::optional<Obstacle> obstacle = table.MakeLoan(bytes, frame)) return *obstacle;
      Fail(PAGER_ERROR_BUSY,
           "the budget is busy: leases or allocations leave no room for {} in one piece",
           FormatSize(bytes));
    });
    table.store().Commit(*frame);
    return *frame;
  } catch (...) {
    if (admitted) {
      const Lock lock(pager_.lock());
      frame != nullptr ? table.EndLoan(*frame, {}) : table.SetLoans(table.loan_bytes() - bytes);
      budget.ApplyInBackground();
    }
    pager_.Rethrow();
  }
}

void Loans::TakeBack(std::span<const std::pair<Frame*, FenceSet>> frames) {
  const Lock lock(pager_.lock());
  for (const auto& [frame, work] : frames) pager_.table().EndLoan(*frame, work);
  pager_.budget().ApplyInBackground();
}

std::pair<uint64_t, Bytes> Loans::RoundsAndBudget() {
  const Lock lock(pager_.lock());
  Budget& budget = pager_.budget();
  return {pager_.scheduler().rounds(), std::min(budget.Alone(), budget.grant().ceiling)};
}

}  // namespace libpager
