#include "libpager/paging/pager.h"

#include "libpager/device/open.h"
#include "libpager/os/variables.h"
#include "libpager/paging/invariants.h"

namespace libpager {

Pager::Pager(const Options& options)
    : options_(WithEnvironment(options)),
      log_(options_.log),
      device_(OpenDevice(options_, log_)),
      link_(*device_, log_, options_),
      host_(link_, options_),
      checker_(options_.check ? std::make_unique<Checker>(link_, lock_) : nullptr) {
  WarnOfUnknownVariables(log_);
  // Under the shim, that is the daemon's client for the whole process.
  if (!device_->info().shares_budget) membership_.Join();
}

void Pager::SetBudget(Bytes budget) try {
  device_->ThrowIfLost();
  if (budget == Budget::kNoLimit) headroom_.SetDefault();
  loans_.RecallLoans();
  budget_.SetLimit(budget);
  membership_.NoteChange();
} catch (...) {
  Rethrow();
}

void Pager::SetHeadroom(Bytes headroom) try {
  device_->ThrowIfLost();
  headroom_.Set(headroom);
} catch (...) {
  Rethrow();
}

void Pager::MakeRoom(Bytes bytes) try {
  device_->ThrowIfLost();
  headroom_.MakeRoom(bytes);
} catch (...) {
  Rethrow();
}

Bytes Pager::LeastBudgetWith(AddressSpace& space) {
  std::vector<AddressSpace*> spaces = scheduler_.spaces();
  spaces.push_back(&space);
  const Bytes bookkeeping = std::max(budget_.BookkeepingOf(spaces), table_.bookkeeping_bytes());
  return std::max(space.layout.minimum_budget(), scheduler_.MinimumBudget()) + bookkeeping +
         table_.loan_bytes();
}

void Pager::Add(AddressSpace& space) {
  loans_.RecallLoans();
  const Membership::Secured secured(membership_, [&] { return LeastBudgetWith(space); });
  const Lock lock(lock_);
  if (const Bytes minimum = LeastBudgetWith(space); budget_.limit() < minimum) {
    const Weight& widest = space.manifest.weights()[space.layout.widest_weight()];
    Fail(PAGER_ERROR_BUDGET_TOO_SMALL,
         "a budget of {} is too small for the largest weight, '{}' ({}); the smallest that works "
         "is {} ({} bytes){}",
         FormatSize(budget_.limit()), Printable(widest.name), FormatSize(widest.bytes),
         FormatSizeAtLeast(minimum), minimum, AskForUnit(budget_.limit()));
  }
  scheduler_.Add(space);
  if (space.source.origins().bypasses_cache()) host_budget_.claims().GiveUp();
  host_tier_.NoteChange();
  budget_.UpdateBookkeeping();
}

void Pager::Remove(AddressSpace& space) {
  bool store_is_too_large = false;
  {
    const Lock turn(host_budget_.spilling());
    const Lock lock(lock_);
    space.TotalCounters().AddTo(closed_counters_);
    recent_pins_.Forget(space);
    scheduler_.Remove(space);
    host_budget_.claims().Leave(space);
    host_tier_.NoteChange();
    host_.arena().Trim();
    budget_.UpdateBookkeeping();
    budget_.FitInBackground();
    store_is_too_large = table_.store().is_releasing() || table_.store().is_above_size();
  }
  membership_.NoteChange();
  if (store_is_too_large) lock_.OvercomeEvenIfLost([this] { return budget_.Fit(); });
}

void Pager::BeginUse(AddressSpace& space, size_t weights) {
  if (space.unloaded || space.unused) {
    space.unused = false;
    if (std::exchange(space.unloaded, false)) budget_.SizeStore();
    membership_.NoteChange();
  }
  scheduler_.BeforePin(space, weights);
  if (space.follower.Review()) space.planner.NoteNewCycle();
}

void Pager::Shut() {
  loans_.RecallLoans();
  lock_.OvercomeEvenIfLost([this] {
    if (const size_t open = scheduler_.spaces().size()) {
      Fail(PAGER_ERROR_BUSY, "the pager still has {} open vbar{}", open, open == 1 ? "" : "s");
    }
    if (table_.loan_bytes() > 0) Fail(PAGER_ERROR_BUSY, "the pager still has memory allocated");
    table_.Trim();
    return table_.pool().Reap();
  });
  host_.registrar().AwaitIdle();
}

pager_stats Pager::Stats(AddressSpace* const only) {
  pager_stats stats{.struct_size = sizeof stats};
  try {
    stats.stalled_seconds = link_.LongestStall().time.count();
  } catch (const Error& error) {
    log_.Debug(Format("cannot tell whether a transfer has stalled: {}", error.what()));
  }
  lock_.Overcome([this] { return scheduler_.UpdatePlans(); });
  const Lock lock(lock_);
  stats.budget_bytes = table_.budget();
  stats.minimum_budget_bytes = budget_.Minimum();
  stats.headroom_bytes = headroom_.bytes();
  const auto spaces = only != nullptr ? std::span(&only, 1) : std::span(scheduler_.spaces());
  for (const AddressSpace* space : spaces) space->AddTo(stats);
  stats.pinned_host_bytes += RegisteredBytes(spaces);
  host_.AddTo(stats);
  if (only != nullptr) {
    const Bytes bookkeeping = std::min(budget_.BookkeepingOf(spaces), table_.bookkeeping_bytes());
    stats.device_bytes += bookkeeping;
    stats.peak_device_bytes += bookkeeping;
    return stats;
  }
  closed_counters_.AddTo(stats);
  stats.host_waits += lock_.waits();
  stats.mapping_calls += table_.pool().releases();
  stats.allocator_bytes = table_.pool().lent_bytes();
  stats.device_bytes = table_.device_bytes();
  stats.peak_device_bytes = std::max(table_.peak_bytes(), stats.device_bytes);
  return stats;
}

void Pager::CheckInvariants() {
  const Lock lock(lock_);
  libpager::CheckInvariants(table_, scheduler_);
}

void Pager::Rethrow() {
  try {
    throw;
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_DEVICE_LOST) throw;
    const Lock lock(lock_);
    if (std::exchange(has_reported_loss_, true)) throw;
    std::string names;
    for (size_t age = 0; age < RecentPins::kKept; ++age) {
      const auto [space, weight] = recent_pins_.Latest(age);
      if (space == nullptr) continue;
      names += Format("{}'{}'", names.empty() ? "; last pinned, newest first: " : ", ",
                      Printable(space->manifest.weights()[weight].name));
    }
    log_.Write(PAGER_LOG_ERROR, error.what() + names);
    throw Error(error.status(), error.what() + names);
  }
}

}  // namespace libpager
