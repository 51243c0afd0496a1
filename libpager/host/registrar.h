#pragma once

#include <condition_variable>
#include <deque>

#include "libpager/device/link.h"
#include "libpager/host/host_ledger.h"
#include "libpager/host/pinning_budget.h"
#include "libpager/os/clock.h"
#include "libpager/os/file_guard.h"
#include "libpager/os/mapping.h"

namespace libpager {

// A run of whole tensors in a file, mapped and registered with the driver so that the device copies
// straight from the page cache. Each has its own mapping, so no copy ever spans two registrations.
struct Window {
  enum class State { kPending, kRegistered, kRefused };

  std::shared_ptr<const File> file;
  Bytes offset = 0;
  Bytes bytes = 0;
  std::shared_ptr<CacheClaim> claim;  // It must outlast the mapping.

  std::atomic<State> state = State::kPending;
  Mutex populating;
  std::shared_ptr<FileMapping> mapping;  // These two are set before the state is kRegistered.
  Address address = 0;

  std::byte* At(Bytes file_offset) const { return mapping->data() + (file_offset - offset); }
  Address AddressOf(Bytes file_offset) const { return address + (file_offset - offset); }
};

// A pager's windows, which its vbars share, and the threads that prepare them. Several bring the
// pages in, and one registers them, since the driver takes one range at a time. Thread-safe.
class Registrar {
 public:
  Registrar(Link& link, std::optional<Bytes> pinning_budget, const HostMemory& host);

  PinningBudget& budget() const { return budget_; }

  // The windows that are in use and not refused.
  std::vector<std::shared_ptr<Window>> Windows();

  // A window that stays pending until it is queued, or null if the pinning budget is spent. It is
  // unregistered in the background once nobody holds it.
  std::shared_ptr<Window> Open(std::shared_ptr<const File> file, Bytes offset, Bytes bytes,
                               std::shared_ptr<CacheClaim> claim);
  void Queue(const std::shared_ptr<Window>& window);

  // Moves the window to the front of the queue, and waits. Returns whether it is registered.
  bool Await(const std::shared_ptr<Window>& window);
  void AwaitIdle();

  // A registration holds up the driver's other calls for milliseconds. So while pages are being
  // mapped, only windows that are awaited are registered, and the link is fed from the rest.
  void NoteMapping() { last_mapping_.store(Clock::now(), std::memory_order_relaxed); }
  // The same for as long as the result is held. A thread that starts to map among registrations
  // cannot say so by NoteMapping(), since the driver lets it in only after the last of them.
  std::shared_ptr<void> GiveWay();

 private:
  void RegisterNext();
  std::shared_ptr<Window> TakeTurn();
  void Populate(Window& window);
  void Register(Window& window);
  std::shared_ptr<void> CountWhileHeld(size_t Registrar::* count);
  void FinishTask();
  void Close(Window* unused);
  void WaitFor(const std::function<bool()>& condition);

  Link& link_;
  const std::shared_ptr<PinningBudget> shared_budget_;  // Unregistering outlives us.
  PinningBudget& budget_ = *shared_budget_;
  std::atomic<Clock::time_point> last_mapping_{};
  std::atomic<size_t> tasks_ = 0;  // Posted and not finished.
  bool warned_ = false;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<std::weak_ptr<Window>> windows_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::weak_ptr<Window>> awaited_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::weak_ptr<Window>> queued_ ABSL_GUARDED_BY(mutex_);
  size_t ways_given_ = 0;
  size_t awaiting_idle_ = 0;  // They may be what a mapper waits for.
  Background populators_{{}, 3};
  Background thread_;
};

}  // namespace libpager
