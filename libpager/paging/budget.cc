#include "libpager/paging/budget.h"

#include <absl/cleanup/cleanup.h>

#include <set>

#include "libpager/plan/bookkeeping.h"

namespace libpager {

Budget::Budget(PagerLock& lock, PageTable& table, Scheduler& scheduler, HostPool& host, Bytes limit)
    : lock_(lock),
      table_(table),
      scheduler_(scheduler),
      host_(host),
      limit_(limit),
      fitter_([&device = host.link().device()] { device.AdoptThread(); }) {}

void Budget::SetLimit(Bytes limit) {
  Bytes previous = 0;
  {
    const Lock lock(lock_);
    if (const Bytes minimum = Minimum(); limit < minimum) {
      const bool has_experts =
          std::ranges::any_of(scheduler_.spaces(), &AddressSpace::has_expert_cache);
      Fail(
          PAGER_ERROR_BUDGET_TOO_SMALL,
          "a budget of {} cannot hold the pages of the largest weight{}{}; the smallest that works "
          "is {} ({} bytes){}",
          FormatSize(limit), has_experts ? " and the experts of the widest pin so far" : "",
          table_.loan_bytes() > 0 ? " and what is allocated" : "", FormatSizeAtLeast(minimum),
          minimum, AskForUnit(limit));
    }
    previous = std::exchange(limit_, limit);
    Apply();
  }
  absl::Cleanup restore = [&] {
    const Lock lock(lock_);
    if (limit_ != limit) return;
    limit_ = previous;
    Apply();
  };
  Await();
  std::move(restore).Cancel();
}

void Budget::Register(FileWindows& windows) {
  Await();
  const Lock lock(lock_);
  table_.ChargeBookkeeping();
  windows.Queue();
}

void Budget::NotePinned(Bytes bytes) {
  if (std::exchange(most_pinned_round_, scheduler_.rounds()) != scheduler_.rounds())
    most_pinned_ = {0, most_pinned_[0]};
  most_pinned_[0] = std::max(most_pinned_[0], bytes);
}

Bytes Budget::For(Bytes frames) const {
  return RoundUp(frames, device_.granularity) + table_.bookkeeping_bytes() + table_.loan_bytes();
}

Bytes Budget::Minimum() const { return For(scheduler_.MinimumBudget()); }

bool Budget::IsHeldByGraph() const {
  return !table_.store().keeps_addresses() &&
         std::ranges::any_of(scheduler_.spaces(),
                             [](const AddressSpace* space) { return !space->graph_bytes.empty(); });
}

Bytes Budget::ForGraphs() const {
  Bytes graphs = For(0);
  for (const AddressSpace* space : scheduler_.spaces()) {
    if (!space->graph_bytes.empty()) graphs += std::ranges::max(space->graph_bytes);
  }
  return IsHeldByGraph() ? std::max(graphs, table_.budget()) : graphs;
}

// The headroom gives way to what a model or a graph cannot run without.
Bytes Budget::Alone() const {
  if (!affordable_.binds && limit_ != kNoLimit) return limit_;
  return std::min(limit_,
                  std::max({IsHeldByGraph() ? 0 : affordable_.bytes, Minimum(), ForGraphs()}));
}

Bytes Budget::WorkingSet() const {
  const Bytes for_pins = std::max({most_pinned_[0], most_pinned_[1], table_.pinned_bytes()});
  return std::min(limit_, std::max({Minimum(), ForGraphs(), For(for_pins), grant_.secured}));
}

// A working set holds the budget up, and never raises it: the daemon counts only what it has
// granted.
Bytes Budget::Allowance() const {
  if (grant_.bytes == kNoLimit) return kNoLimit;
  return std::max({Less(grant_.bytes, grant_.stray_bytes), grant_.secured,
                   std::min(WorkingSet(), table_.own_budget())});
}

void Budget::Apply() {
  const Bytes own = std::min(Alone(), Allowance());
  const Bytes room = Less(std::min(Alone(), grant_.ceiling), own);
  table_.SetBudget(own + std::min(table_.pool().live_shared_bytes(), room), own);
  // A limit that the device has always had room for is as steady as one with no headroom.
  has_fallen_short_ |= affordable_.binds && affordable_.bytes < limit_;
  scheduler_.SetBudget(table_.frame_budget(),
                       affordable_.binds && (!affordable_.is_margin || has_fallen_short_));
  SizeStore();
  table_.store().Trim();  // Before the new plans, which keep what that leaves.
}

void Budget::SizeStore() {
  table_.store().SetSize(
      {table_.memory_budget(), scheduler_.LoadedBytes(), scheduler_.MinimumBudget()});
}

void Budget::Unload(AddressSpace& space) {
  scheduler_.Deactivate(space);
  space.unloaded = true;
  SizeStore();
  table_.pool().RetireUnpinned(&space);
  table_.store().TrimUnused();
  table_.Trim();
}

Bytes RegisteredBytes(std::span<AddressSpace* const> spaces) {
  std::set<const Window*> counted;
  Bytes bytes = 0;
  for (const AddressSpace* space : spaces) {
    for (const std::shared_ptr<Window>& window : space->source.origins().windows().all()) {
      if (window->state != Window::State::kRefused && counted.insert(window.get()).second) {
        bytes += window->bytes;
      }
    }
  }
  return bytes;
}

Bytes Budget::BookkeepingOf(std::span<AddressSpace* const> spaces) const {
  if (device_.is_host) return 0;
  Bytes vbar_bytes = 0;
  Bytes copies = 0;
  bool bypasses_cache = false;
  for (const AddressSpace* space : spaces) {
    vbar_bytes += space->manifest.bytes();
    const TableCopies* tables = device_.registers_files ? nullptr : space->source.tables();
    copies += space->pins_pages ? space->manifest.bytes() : tables != nullptr ? tables->bytes() : 0;
    bypasses_cache |= space->source.origins().bypasses_cache();
  }
  const Bytes pinned = bypasses_cache
                           ? std::min(vbar_bytes, host_.lockable())
                           : RegisteredBytes(spaces) + std::min(copies, host_.lockable());
  return BookkeepingBytes(vbar_bytes, pinned, device_.granularity);
}

void Budget::UpdateBookkeeping() {
  // An arena cannot give a little back under a lease, so it leaves what a closed model frees.
  const bool keeps = !table_.store().keeps_addresses() && !scheduler_.spaces().empty();
  table_.SetBookkeeping(
      std::max(BookkeepingOf(scheduler_.spaces()), keeps ? table_.bookkeeping_bytes() : 0));
  Apply();
}

// The new plans come first, since they say which frames are to stay.
Obstacle Budget::Fit() {
  if (Obstacle planning = scheduler_.UpdatePlans()) return planning;
  table_.Trim();
  Obstacle obstacle = table_.pool().Reap();
  // What the store is giving back is awaited here, so that no pin has to.
  return table_.store().is_releasing() || table_.is_over_budget() ? obstacle : Obstacle{};
}

void Budget::StartFitting() {
  const bool is_planned = !scheduler_.UpdatePlans();
  if (is_planned) table_.Trim();
  if (is_fitting_ || (is_planned && !table_.pool().is_releasing())) return;
  fitter_.Post([this] {
    try {
      lock_.OvercomeEvenIfLost([this] {
        Obstacle obstacle = Fit();
        if (!obstacle) obstacle = table_.pool().Reap();
        is_fitting_ = static_cast<bool>(obstacle);
        return obstacle;
      });
    } catch (const std::exception& error) {
      host_.link().log().Warn(Format("cannot give memory back yet: {}", error.what()));
      const Lock lock(lock_);
      is_fitting_ = false;
    }
  });
  is_fitting_ = true;
}

}  // namespace libpager
