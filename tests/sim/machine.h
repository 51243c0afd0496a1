// The simulated hardware, whichever vendor's calls drive it. Its caller holds the lock.
#pragma once

#include <condition_variable>
#include <mutex>

#include "tests/sim/address_space.h"
#include "tests/sim/sim.h"

namespace libpager::sim {

struct DeviceUsage {
  uint64_t used = 0;
  uint64_t peak = 0;
  uint64_t foreign = 0;
  uint64_t display = 0;
  uint64_t leaked = 0;  // By a bug of the driver.
  uint64_t budget_limit = UINT64_MAX;
};

// Addresses that an operation reads or writes.
struct Operand {
  uint64_t address = 0;
  uint64_t size = 0;
  bool writes = false;
};

class Machine {
 public:
  Machine(const Config& settings, std::mutex& mutex);

  bool HasDevice(int device) const { return device >= 0 && device < config.devices; }
  int CardOf(int device) const { return config.cards.empty() ? device : config.cards[device]; }
  uint64_t TotalBytes(int device) const;
  uint64_t FreeBytes(int device) const;
  // Under WDDM.
  wddm::Luid LuidOf(int device) const { return {0xa0U + CardOf(device), 1}; }
  uint64_t VideoBudget(int device) const;
  bool IsBatched(const Clock& work) const { return config.wddm && !flushed_.Covers(work); }
  // With all that it waits for.
  void Flush(const Clock& work) {
    if (config.wddm) flushed_.Join(work);
  }

  bool AskToPin(uint64_t size);
  // At each call. Now and then the display takes what it can get of its part, or returns it.
  void TickDisplay();
  bool HasAddresses(uint64_t size) const {
    return size <= config.address_space - addresses.reserved_bytes;
  }
  // On a device, or at Memory::kHostLocated. Returns null when out of memory.
  std::shared_ptr<Memory> Allocate(int device, uint64_t size);
  // Drops a handle's or a mapping's reference. The last one frees the memory.
  void Release(Memory& memory);

  // Translates an operand for a device. If that faults, so does the machine, and there is nothing.
  Pieces Resolve(const char* what, const Timeline& timeline, int device, const Operand& operand);
  // Judges an operand of the operation that was just queued on `timeline`.
  void Judge(const char* what, const Timeline& timeline, const Operand& operand);
  // Reports if queued work may still use what `action` is about to take away.
  void JudgeFree(Offence offence, const char* action, const Users& users);

  // Runs what `target` needs, and blocks while that is held. This may let go of the lock, so it
  // keeps its own copy of `target`, which it returns.
  Clock Finish(Clock target);
  // The same, and the program then knows that the work is complete.
  void Synchronize(const Clock& target) { scheduler.Observe(Finish(target)); }
  void NoteBlockedPoll();
  bool AwaitBlockedPolls(uint64_t total);
  // To be called when held work may be able to run.
  void Wake() { changed_.notify_all(); }

  // Runs the program's own code, without the lock.
  void CallOut(const std::function<void()>& function);

  [[gnu::format(printf, 3, 4)]] void Report(Offence offence, const char* format, ...);
  void Lose(Result error);

  const Config config;
  Random random;
  Scheduler scheduler;
  AddressSpace addresses;
  std::vector<DeviceUsage> usage;
  uint64_t pinned_bytes = 0;  // Registered and host-located ones included.
  uint64_t pinnable_bytes = config.pinnable_bytes;
  uint64_t host_located_bytes = 0;
  std::vector<Violation> violations;
  Result sticky_error = kSuccess;
  uint64_t blocked_polls = 0;
  uint64_t open_adapters = 0;

 private:
  uint64_t BudgetWithNoDisplay(int device) const;
  bool AskForRoom(int device, uint64_t size);

  Clock flushed_;
  std::mutex& mutex_;
  uint64_t ticks_ = 0;
  std::condition_variable changed_;
  int blocked_threads_ = 0;
};

}  // namespace libpager::sim
