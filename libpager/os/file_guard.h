#pragma once

#include <condition_variable>
#include <list>

#include "libpager/base/mutex.h"
#include "libpager/os/clock.h"
#include "libpager/os/file_history.h"
#include "libpager/os/process.h"
#include "libpager/os/read_lease.h"

namespace libpager {

// Stands between a file's readers in this process and its writers anywhere. While it is held, and
// the system grants a lease, a writer gets in only once all reads have ended, and none starts again
// until the bytes are known to be the same. Otherwise it finds a change afterwards. Thread-safe.
class FileGuard : public std::enable_shared_from_this<FileGuard> {
 public:
  // Each lasts as long as it is kept.
  using Hold = std::shared_ptr<void>;
  using Pass = std::shared_ptr<void>;

  // How long a reader waits for a writer that has not written to close the file.
  static constexpr Seconds kPatience{10};

  // Those who open a file share one, until it changes.
  static std::shared_ptr<FileGuard> Of(std::shared_ptr<const Descriptor> file,
                                       const std::string& path);

  // A count that moves whenever a guard closes, or finds a change.
  static uint64_t alarms() { return alarms_; }

  FileGuard(std::shared_ptr<const Descriptor> file, std::string path)
      : history_(std::move(file), std::move(path)) {}

  // One from before a fork has no thread and no watch, and can only be checked.
  bool is_inherited() const { return generation_ != ForkGeneration(); }
  bool is_leased() const { return state_ == State::kLeased; }
  bool has_changed() const { return state_ == State::kChanged; }

  // Null if someone has the file open for writing. `drain` waits for the device's reads that were
  // queued under passes; it is called on another thread, and must not throw.
  Hold Take(std::function<void()> drain);

  // Those below throw PAGER_ERROR_FILE_CHANGED, from then on, or PAGER_ERROR_BUSY if a writer
  // stays for longer than `patience`.

  void Check(Seconds patience = kPatience);
  // The same, but it does not rely on our thread having had its turn.
  void Vouch(Seconds patience = kPatience);

  // To read, or to queue copies. Its holder must not wait for another.
  Pass Enter();
  // The same, but null instead of a wait or an error.
  Pass TryEnter();
  // For memory that the caller's own work reads. Its holder may go on to get others.
  Pass Lend(Seconds patience);

 private:
  enum class State {
    kWatched,  // With no lease.
    kLeased,
    kClosed,   // One thread is draining the reads or comparing the bytes, without the lock.
    kYielded,  // To a writer.
    kChanged,
  };

  Pass Count(size_t FileGuard::* passes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Await(Seconds patience) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Examine() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Yield() noexcept;
  void Regain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(std::list<std::function<void()>>::iterator drain) noexcept;
  bool ReleaseLease() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Become(State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Condemn(std::string why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  [[noreturn]] void FailChanged(std::string_view why) const;

  static inline std::atomic<uint64_t> alarms_ = 1;

  const uint32_t generation_ = ForkGeneration();
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<State> state_ = State::kWatched;
  Clock::time_point yielded_at_
      ABSL_GUARDED_BY(mutex_);  // Patience counts from then, for all calls.
  FileHistory history_;
  std::optional<FileHistory::Fingerprint> fingerprint_;  // From the first break on.
  std::unique_ptr<ReadLease> lease_;
  std::list<std::function<void()>> drains_;  // One for each hold.
  size_t readers_ = 0;
  size_t borrowers_ = 0;
  std::string why_changed_;
};

}  // namespace libpager
