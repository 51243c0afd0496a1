#pragma once

#include <list>
#include <shared_mutex>

#include "libpager/preload/card.h"

namespace libpager::preload {

// Whether a driver was initialized through a hook, or by a pager.
inline constinit std::atomic<bool> saw_initialization = false;

// What one of the driver's memory pools is for.
struct PoolUse {
  std::optional<int> device;  // Nothing if its memory is the host's.
  bool is_shared = false;     // With other processes, so that its memory must be the driver's.
};

// The shim in a process that uses a GPU. It is never destroyed, since the program may call its
// driver from any destructor. Thread-safe.
class Shim : public Shared {
 public:
  // Starts it if need be. Null, after one message, if its settings are bad.
  static Shim* Start();
  static Shim* IfStarted();

  // Null until the program has initialized that driver.
  Runtime* RuntimeOf(Vendor vendor);
  Grant& GrantOf(const std::string& uuid, Bytes device_total);
  Grant& GrantOf(const Runtime& runtime, int ordinal);

  // The first use of a device tests it.
  Card& CardOf(Runtime& runtime, int ordinal);
  Card* FindCard(const Runtime& runtime, int ordinal) const;
  // The callers of these two hold the lock.
  Block* FindHandle(MemoryHandle handle);
  std::list<Card>& cards() { return cards_; }

  // For a call that may use a pool, or wait for a device: both reach into contexts that another
  // thread is free to destroy. It comes before every other lock.
  std::shared_lock<std::shared_mutex> KeepContexts() { return std::shared_lock(contexts_); }
  // Waits for those calls, and keeps them out.
  std::unique_lock<std::shared_mutex> ClaimContexts() { return std::unique_lock(contexts_); }

  // Calls `allocate` under the lock, once the process's pagers have made what room they can.
  void WithRoom(Card& card, Bytes bytes, absl::FunctionRef<void()> allocate);

  // Frees an allocation that has left the address map, once the device has finished its work.
  Result Free(Block& block);

  void AttachPager(void* pager, void (*give_way)(void*));
  void DetachPager(void* pager);
  void LetPagersGiveWay();

  // Tells the daemon's clients that the program is at work.
  void NoteUse();

  // Prints the report, and leaves the group.
  void Finish();

  std::atomic<bool> shares_pools = false;  // Then every pool's memory must be the driver's.
  std::set<Function> kernels ABSL_GUARDED_BY(mutex);          // That the program has looked up.
  std::multiset<Context> attachments ABSL_GUARDED_BY(mutex);  // By cuCtxAttach.
  std::map<void*, PoolUse> pools ABSL_GUARDED_BY(mutex);

 private:
  static constexpr int kMostDevices = 256;

  Shim();
  Result Drain();

  std::shared_mutex contexts_;

  Mutex starting_;  // Taken last.
  std::array<std::atomic<Runtime*>, 2> runtimes_{};
  std::map<std::string, Grant> grants_ ABSL_GUARDED_BY(starting_);

  Mutex opening_;  // Taken before `mutex`.
  std::list<Card> cards_;
  std::array<Membership*, size_t{2} * kMostDevices> members_{};
  std::atomic<size_t> member_count_ = 0;
  std::array<std::array<std::atomic<Card*>, kMostDevices>, 2> card_index_{};

  Mutex pagers_mutex_;  // Taken first.
  std::map<void*, void (*)(void*)> pagers_ ABSL_GUARDED_BY(pagers_mutex_);
};

}  // namespace libpager::preload
