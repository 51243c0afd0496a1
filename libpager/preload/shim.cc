#include "libpager/preload/shim.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <cstdio>

#include "libpager/base/ordering.h"
#include "libpager/os/variables.h"
#include "libpager/preload/membership.h"
#include "libpager/preload/pool.h"

namespace libpager::preload {
namespace {

constinit std::atomic<Shim*> the_shim = nullptr;
constinit std::atomic<bool> has_failed = false;
constinit std::mutex start_mutex;

// A child starts afresh: its parent's threads and memory are not its own.
void WatchForks() {
  pthread_atfork([] { start_mutex.lock(); }, [] { start_mutex.unlock(); },
                 [] {
                   the_shim = nullptr;
                   start_mutex.unlock();
                 });
}

}  // namespace

Shim::Shim() : Shared([this] { return Drain(); }) {
  WarnOfUnknownVariables(log);
  if (settings.report_signal != 0) report.PrintOnSignal(settings.report_signal, settings.report);
}

Shim* Shim::IfStarted() { return the_shim.load(std::memory_order_acquire); }

Shim* Shim::Start() {
  if (Shim* shim = IfStarted()) return shim;
  [[maybe_unused]] static const bool watching = (WatchForks(), true);
  const std::lock_guard lock(start_mutex);
  try {
    if (the_shim == nullptr && !has_failed) the_shim = new Shim;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "libpager: error: %s\n", error.what());
    has_failed = true;
  }
  return the_shim;
}

Runtime* Shim::RuntimeOf(Vendor vendor) {
  std::atomic<Runtime*>& slot = runtimes_.at(static_cast<size_t>(vendor));
  if (Runtime* runtime = slot.load(std::memory_order_acquire)) return runtime;
  std::unique_ptr<Runtime> loaded = Runtime::Load(vendor);
  if (Runtime* none = nullptr; slot.compare_exchange_strong(none, loaded.get()))
    return loaded.release();
  return slot;
}

// A copy that is queued on one device may touch another's memory.
Result Shim::Drain() {
  for (const Runtime* runtime : runtimes_) {
    if (runtime == nullptr) continue;
    if (const Result error = runtime->Synchronize({})) return error;
  }
  return kSuccess;
}

Grant& Shim::GrantOf(const std::string& uuid, Bytes device_total) {
  const Lock lock(starting_);
  return grants_.try_emplace(uuid, settings, uuid, device_total, report).first->second;
}

Grant& Shim::GrantOf(const Runtime& runtime, int ordinal) {
  if (const Card* card = FindCard(runtime, ordinal)) return card->grant();
  size_t total = 0;
  Require(runtime.total_memory(&total, ordinal));
  return GrantOf(runtime.driver().UuidOf(ordinal), total);
}

Card* Shim::FindCard(const Runtime& runtime, int ordinal) const {
  if (ordinal < 0 || ordinal >= kMostDevices) return nullptr;
  return card_index_[static_cast<size_t>(runtime.vendor())][ordinal].load(
      std::memory_order_acquire);
}

Card& Shim::CardOf(Runtime& runtime, int ordinal) {
  if (Card* card = FindCard(runtime, ordinal)) return *card;
  Grant& grant = GrantOf(runtime, ordinal);
  const Lock turn(opening_);
  std::atomic<Card*>& slot = card_index_[static_cast<size_t>(runtime.vendor())].at(ordinal);
  if (slot != nullptr) return *slot;
  if (runtime.vendor() == Vendor::kHip) runtime.AddContext(nullptr, ordinal);
  Card* card = nullptr;
  {
    const Lock lock(mutex);
    // An earlier call may have made it, and then failed to join.
    const auto made = std::ranges::find_if(cards_, [&](const Card& one) {
      return &one.runtime() == &runtime && one.ordinal() == ordinal;
    });
    card = made != cards_.end() ? &*made : &cards_.emplace_back(*this, runtime, ordinal, grant);
  }
  card->membership = Membership::Join(*this, *card);  // It throws if the daemon is required.
  if (card->membership != nullptr) {
    members_[member_count_] = card->membership;
    ++member_count_;
  }
  return *(slot = card);
}

void Shim::NoteUse() {
  for (size_t next = 0; next < member_count_.load(std::memory_order_acquire); ++next)
    members_[next]->NoteUse();
}

void Shim::LetPagersGiveWay() {
  const Lock lock(pagers_mutex_);
  for (const auto& [pager, give_way] : pagers_) give_way(pager);
}

Block* Shim::FindHandle(MemoryHandle handle) {
  const auto found = handles.find(handle);
  return found != handles.end() ? found->second : nullptr;
}

// No more than the budget can be made room for, and the sum must not wrap.
void Shim::WithRoom(Card& card, Bytes bytes, absl::FunctionRef<void()> allocate) {
  bytes = std::min(bytes, card.placement().capacity());
  if (Pool* pool = card.pool; pool != nullptr && std::cmp_less(card.grant().Room(), bytes))
    pool->Trim(/*wait=*/true);
  card.grant().awaited += bytes;
  const absl::Cleanup stop_waiting = [&] { card.grant().awaited -= bytes; };
  WithGrant(card, bytes, card.placement().may_spill(), [&] {
    LetPagersGiveWay();
    const Lock lock(mutex);
    allocate();
  });
}

// The driver's own frees wait for the device, and programs rely on it.
Result Shim::Free(Block& block) {
  Card& card = *block.card;
  const gpu::Driver& driver = card.runtime().driver();
  std::vector<Block*> blocks{&block};
  Result result = kSuccess;
  if (block.kind == Block::Kind::kSliced || (block.pinned != nullptr && !block.owner)) {
    {
      const Lock lock(mutex);
      std::ranges::copy(card.TakeDoomed(), std::back_inserter(blocks));
    }
    const auto wait = [&] {
      if (Keeps(Ordering::kShimFreeAfterWork)) result = card.runtime().Synchronize(card.ordinal());
    };
    if (!gate.UnlessCapturing(wait) || (result != kSuccess && !gpu::IsSticky(result))) {
      const Lock lock(mutex);
      for (Block* doomed : blocks) card.DestroyLater(*doomed);
      return kSuccess;
    }
  } else {
    const Address address = block.mappings[0].address;
    result =
        (block.pinned != nullptr ? driver.cuMemFreeHost(block.pinned) : driver.cuMemFree(address))
            .result;
    if (result != kSuccess && !gpu::IsSticky(result)) {
      const Lock lock(mutex);
      addresses.Add(address, block);
      return result;
    }
  }
  const Lock lock(mutex);
  for (Block* freed : blocks) card.Destroy(*freed);
  return result;
}

void Shim::AttachPager(void* pager, void (*give_way)(void*)) {
  const Lock lock(pagers_mutex_);
  pagers_[pager] = give_way;
}

void Shim::DetachPager(void* pager) {
  const Lock lock(pagers_mutex_);
  pagers_.erase(pager);
}

void Shim::Finish() {
  if (settings.report != ReportFormat::kOff && report.has_news()) report.Print(settings.report);
  const Lock lock(starting_);
  for (auto& [uuid, grant] : grants_) grant.Leave();
}

}  // namespace libpager::preload
