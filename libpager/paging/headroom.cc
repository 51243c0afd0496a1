#include "libpager/paging/headroom.h"

#include <absl/cleanup/cleanup.h>

#include <condition_variable>

#include "libpager/os/preload_services.h"
#include "libpager/share/arbiter.h"

namespace libpager {
namespace {

// Asking a GPU for its free memory takes 5 microseconds, and asking Linux far longer.
constexpr uint32_t kPinsPerLookOnGpu = 8;
constexpr uint32_t kPinsPerLookOnHost = 256;

constexpr std::chrono::milliseconds kTimeBetweenWatches{250};

constexpr Bytes kHeadroomsInShimsBudget = 64;

}  // namespace

Headroom::Headroom(PagerLock& lock, PageTable& table, const Scheduler& scheduler, Budget& budget,
                   Link& link)
    : lock_(lock),
      table_(table),
      scheduler_(scheduler),
      budget_(budget),
      device_(link.device()),
      log_(link.log()) {
  if (budget.limit() == Budget::kNoLimit) {
    SetDefault();
  } else if (least_ > 0) {
    Set(least_);
  }
  if (device_.info().margin > 0)
    watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
  if (device_.info().shares_budget) JoinShim();
}

Headroom::~Headroom() {
  if (device_.info().shares_budget) FindPreloadServices()->detach(this);
}

// With a headroom the budget follows free memory, which is then what the shim's budget leaves.
void Headroom::JoinShim() {
  least_ = std::max(least_, DivideUp(device_.ReadMemory().total, kHeadroomsInShimsBudget));
  Set(bytes_);
  FindPreloadServices()->attach(this, [](void* attached) {
    Headroom& headroom = *static_cast<Headroom*>(attached);
    try {
      headroom.Look(/*anew=*/false);
    } catch (const std::exception& error) {
      headroom.log_.Warn(Format("weights cannot give way to an allocation: {}", error.what()));
    }
  });
}

// Windows moves what is above its budget to RAM, also while nothing is being pinned.
void Headroom::Watch(const std::stop_token& stop) {
  device_.AdoptThread();
  Mutex mutex;
  std::condition_variable_any stopped;
  const Lock lock(mutex);
  for (uint32_t pins = pins_;; pins = pins_) {
    stopped.wait_for(mutex, stop, kTimeBetweenWatches, [] { return false; });
    if (stop.stop_requested() || device_.lost()) return;
    try {
      if (pins == pins_ && device_.ReadMemory().free < device_.info().margin) Look(/*anew=*/false);
    } catch (const std::exception& error) {
      log_.Debug(Format("cannot follow Windows' budget yet: {}", error.what()));
    }
  }
}

void Headroom::SetDefault() {
  if (bytes_ != least_) return;
  const Bytes free = device_.ReadMemory().free;
  Set(std::max({free / 8, std::min(kGiB, free / 4), Bytes{1}}));
}

void Headroom::Set(Bytes headroom) {
  const Bytes previous = bytes_.exchange(std::max(headroom, least_));
  absl::Cleanup restore = [&] {
    const Lock lock(lock_);
    bytes_ = previous;
    budget_.affordable().binds = previous > 0;
  };
  Look(/*anew=*/true);
  std::move(restore).Cancel();
}

void Headroom::MakeRoom(Bytes bytes) {
  {
    const Lock lock(lock_);
    const auto is_capturing = [](const AddressSpace* space) { return space->capture != nullptr; };
    if (bytes_ == 0 || std::ranges::any_of(scheduler_.spaces(), is_capturing)) return;
    if (bytes > device_.ReadMemory().total) return;  // Nothing that gives way would help.
  }
  Look(/*anew=*/false, bytes);
  lock_.Overcome([&] { return RetireUntilFree(bytes); });
}

// Even the smallest budget holds memory, which nothing needs until the next pin.
Obstacle Headroom::RetireUntilFree(Bytes bytes) {
  // A driver rounds what it is asked for, and takes some more for its page tables.
  const Bytes slack = bytes / 256 + 2 * device_.info().granularity;
  if (device_.ReadMemory().free >= bytes + slack || budget_.IsHeldByGraph()) return {};
  table_.pool().RetireUnpinned(nullptr);
  table_.store().TrimUnused();
  return table_.pool().Reap();
}

void Headroom::Follow(bool now) {
  if (bytes_.load(std::memory_order_relaxed) == 0) return;
  const bool asks_linux = device_.info().is_host || device_.info().is_unified;
  const uint32_t interval = asks_linux ? kPinsPerLookOnHost : kPinsPerLookOnGpu;
  if (++pins_ % interval == 0 || now) Look(/*anew=*/false);
}

// Other threads may be taking frames or giving them back, so a reading moves `present_` only as far
// as is certain.
DeviceMemory Headroom::ReadMemory() {
  DeviceMemory memory;
  const auto [least, most] =
      table_.store().holdings().During([&] { memory = device_.ReadMemory(); });
  const Bytes others = memory.free + table_.bytes_beside_store();
  present_ = std::clamp(present_, least + others, most + others);
  return memory;
}

// Each change makes new plans. So a little more than the headroom is left free, and the budget
// moves only when free memory leaves a band around that.
void Headroom::Look(bool anew, Bytes incoming) {
  bool moves = false;
  std::string shortfall;
  {
    const Lock lock(lock_);
    const Bytes headroom = bytes_;
    highest_budget_ = std::max(highest_budget_, table_.budget());
    const DeviceMemory memory = ReadMemory();
    const Bytes reachable = Less(Less(present_, memory.owed), incoming);
    const Bytes spare = Less(reachable, headroom);
    const Bytes before = budget_.affordable().bytes;
    const bool in_band = before <= spare && spare - before <= headroom / 4;
    moves = std::exchange(is_stale_, false) || anew || !in_band;
    if (moves) {
      budget_.affordable() = {Less(spare, headroom / 8), headroom > 0,
                              headroom > 0 && headroom == device_.info().margin};
      budget_.Apply();
    }
    const bool is_short = !scheduler_.spaces().empty() && table_.budget() > spare && headroom > 0;
    if (is_short && !std::exchange(has_warned_, true)) shortfall = DescribeShortfall(reachable);
    if (shortfall.empty()) shortfall = WarningOfMargin();
  }
  if (!shortfall.empty()) log_.Warn(shortfall);
  if (moves) budget_.Await();
}

bool Headroom::GiveWayAfterRefusal() noexcept try {
  if (bytes_ == 0 || StatusInFlight() != PAGER_ERROR_OUT_OF_MEMORY) return false;
  {
    const Lock lock(lock_);
    present_ = 0;  // It was wrong, so the next reading is taken at its least.
  }
  Look(/*anew=*/false);
  const Lock lock(lock_);
  return table_.budget() < std::exchange(highest_budget_, table_.budget());
} catch (...) {
  return false;  // The caller reports the first failure.
}

// Whoever set a budget and no headroom does not expect to get less. It is said once.
std::string Headroom::WarningOfMargin() {
  const Bytes limit = budget_.limit();
  if (!budget_.affordable().is_margin || limit == Budget::kNoLimit || has_warned_of_margin_ ||
      table_.budget() >= std::min(limit, scheduler_.LoadedBytes()))
    return {};
  has_warned_of_margin_ = true;
  return Format(
      "the budget of {} gives way to {} for now, or Windows would move video memory to RAM",
      FormatSize(limit), FormatSize(table_.budget()));
}

// `reachable` is what is free, with all that the pager holds.
std::string Headroom::DescribeShortfall(Bytes reachable) const {
  const Bytes needed = table_.budget();
  const Bytes left = Less(reachable, needed);
  return Format(
      "only {} of the headroom of {} can be kept free: other allocations leave {}, and the largest "
      "weight or a graph needs {}",
      FormatSize(left), FormatSize(bytes_), FormatSize(reachable), FormatSize(needed));
}

// The budgets of a daemon's clients may add up to more than the device has. So each grows only into
// memory that is free.
void Headroom::StandInForDaemon() {
  const DeviceMemory memory = device_.lost() ? DeviceMemory{} : ReadMemory();
  const Bytes headroom = share::HeadroomOf(memory.total);
  if (Bytes none = 0; !bytes_.compare_exchange_strong(none, headroom)) return;
  daemons_ = headroom;
  budget_.affordable() = {Less(present_, headroom), headroom > 0};
}

void Headroom::LeaveToDaemon() {
  Bytes headroom = std::exchange(daemons_, 0);
  if (budget_.limit() != Budget::kNoLimit && bytes_.compare_exchange_strong(headroom, 0))
    budget_.affordable().binds = false;
}

}  // namespace libpager
