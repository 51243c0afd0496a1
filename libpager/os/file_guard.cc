#include "libpager/os/file_guard.h"

#include <absl/cleanup/cleanup.h>

#include <map>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr std::chrono::milliseconds kPoll{2};
constexpr std::chrono::milliseconds kLatestEvent{200};  // After the change that it tells of.
constexpr const char* kWritten = "it was written to";

struct Guards {
  Mutex mutex;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<FileGuard>> by_inode;
  size_t size_to_prune_at = 64;
};

Clock::time_point After(Seconds time) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
}

}  // namespace

std::shared_ptr<FileGuard> FileGuard::Of(std::shared_ptr<const Descriptor> file,
                                         const std::string& path) {
  const FileStamp stamp = StampOf(*file, path);
  const std::pair inode(stamp.volume, stamp.inode);
  auto& guards = PerProcess<Guards>();
  std::shared_ptr<FileGuard> guard;
  {
    const Lock lock(guards.mutex);
    guard = guards.by_inode[inode].lock();
  }
  try {
    if (guard != nullptr) guard->Check();
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_FILE_CHANGED) throw;
    guard = nullptr;
  }
  if (guard != nullptr) return guard;
  guard = std::make_shared<FileGuard>(std::move(file), path);
  const Lock lock(guards.mutex);
  if (guards.by_inode.size() >= guards.size_to_prune_at) {
    std::erase_if(guards.by_inode, [](const auto& entry) { return entry.second.expired(); });
    guards.size_to_prune_at = 2 * guards.by_inode.size() + 64;
  }
  guards.by_inode[inode] = guard;
  return guard;
}

FileGuard::Hold FileGuard::Take(std::function<void()> drain) {
  std::unique_ptr<ReadLease> lease;  // One that goes must go without the lock.
  std::list<std::function<void()>>::iterator entry;
  {
    const Lock lock(mutex_);
    Await(kPatience);
    if (state_ == State::kWatched) {
      lease = ReadLease::For(history_.file(), [weak = weak_from_this()] {
        if (const std::shared_ptr<FileGuard> guard = weak.lock()) guard->Yield();
      });
      const ReadLease::Outcome outcome = lease->Take();
      // The lease comes first, so that no write falls between the two.
      Examine();
      if (state_ == State::kChanged) FailChanged(why_changed_);
      if (outcome == ReadLease::Outcome::kHasWriter) return nullptr;
      if (outcome == ReadLease::Outcome::kGranted) {
        lease.swap(lease_);
        Become(State::kLeased);
      }
    }
    entry = drains_.insert(drains_.end(), std::move(drain));
  }
  return {this, [self = shared_from_this(), entry](void*) { self->Drop(entry); }};
}

void FileGuard::Drop(std::list<std::function<void()>>::iterator drain) noexcept {
  std::unique_ptr<ReadLease> lease;
  const Lock lock(mutex_);
  changed_.wait(mutex_, [this] { return state_ != State::kClosed; });
  drains_.erase(drain);
  if (!drains_.empty()) return;
  if (state_ == State::kLeased) ReleaseLease();
  if (state_ != State::kChanged) Become(State::kWatched);
  lease = std::move(lease_);
  fingerprint_.reset();
}

void FileGuard::Check(Seconds patience) {
  if (is_inherited()) {
    if (!history_.HasSameStamp(StampOf(history_.file(), history_.path()))) FailChanged(kWritten);
    if (has_changed()) FailChanged(kWritten);
    return;
  }
  if (is_leased()) return;
  const Lock lock(mutex_);
  if (state_ == State::kWatched) Examine();
  Await(patience);
}

void FileGuard::Vouch(Seconds patience) {
  if (!is_inherited()) {
    const Lock lock(mutex_);
    // Until our thread answers, a writer may be in already: the process may have been stopped.
    const auto is_answered = [this] { return state_ != State::kLeased || !lease_->IsBreaking(); };
    if (!changed_.wait_for(mutex_, patience, is_answered)) {
      Fail(PAGER_ERROR_BUSY, "{} is busy: a program is waiting to write to it",
           Printable(history_.path()));
    }
    // O_RDONLY | O_TRUNC breaks no lease.
    const FileHistory::Evidence size_alone{StampOf(history_.file(), history_.path())};
    if (state_ == State::kLeased) {
      if (std::optional<std::string> why = history_.ProofOfChange(size_alone)) Condemn(*why);
    }
  }
  Check(patience);
}

FileGuard::Pass FileGuard::Enter() {
  const Lock lock(mutex_);
  Await(kPatience);
  return Count(&FileGuard::readers_);
}

FileGuard::Pass FileGuard::TryEnter() {
  const Lock lock(mutex_);
  const bool is_open = state_ == State::kLeased || state_ == State::kWatched;
  return is_open ? Count(&FileGuard::readers_) : nullptr;
}

FileGuard::Pass FileGuard::Lend(Seconds patience) {
  const Lock lock(mutex_);
  Await(patience);
  return Count(&FileGuard::borrowers_);
}

// The pass is made apart from its count, since a failure to make it would call its deleter.
FileGuard::Pass FileGuard::Count(size_t FileGuard::* passes) {
  const auto leave = [self = shared_from_this(), passes] {
    const Lock lock(self->mutex_);
    if (--(*self.*passes) == 0) self->changed_.notify_all();
  };
  Pass pass = std::make_shared<decltype(absl::Cleanup(leave))>(leave);
  ++(this->*passes);
  return pass;
}

void FileGuard::Await(Seconds patience) {
  for (;;) {
    changed_.wait(mutex_, [this] { return state_ != State::kClosed; });
    if (state_ == State::kYielded) Regain();
    if (state_ == State::kChanged) FailChanged(why_changed_);
    if (state_ != State::kYielded) return;
    if (Clock::now() - yielded_at_ > patience) {
      Fail(PAGER_ERROR_BUSY, "{} is busy: a program has it open for writing, and must close it",
           Printable(history_.path()));
    }
    changed_.wait_for(mutex_, kPoll);
  }
}

// With no lease, by its dates and events.
void FileGuard::Examine() {
  for (const auto deadline = Clock::now() + kLatestEvent;; std::this_thread::sleep_for(kPoll)) {
    const FileHistory::Evidence now = history_.Look();
    if (std::optional<std::string> why = history_.ProofOfChange(now)) return Condemn(*why);
    if (history_.HasSameStamp(now.stamp)) return;
    if (history_.AreDatesExplained(now)) return history_.Accept(now);
    if (Clock::now() > deadline) return Condemn(kWritten);
  }
}

// Returns whether it had kept writers out until now.
bool FileGuard::ReleaseLease() {
  std::optional<FileHistory::Evidence> last;
  try {
    last = history_.Look();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next look reports it.
  }
  const bool was_held = lease_->Release();
  if (was_held && last) history_.Accept(*last);
  return was_held;
}

void FileGuard::Yield() noexcept ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const Lock lock(mutex_);
  changed_.wait(mutex_, [this] { return state_ != State::kClosed; });
  if (state_ != State::kLeased || !lease_->IsBreaking()) return;
  // The kernel lets the writer in after that time, whatever we do.
  const Seconds break_time = ReadLease::BreakTime();
  changed_.wait_for(mutex_, break_time * 2 / 3, [this] { return borrowers_ == 0; });
  if (state_ != State::kLeased) return;
  Become(State::kClosed);
  changed_.wait(mutex_, [this] { return readers_ == 0; });

  const bool had_fingerprint = fingerprint_.has_value();
  const auto drains = drains_;
  mutex_.unlock();
  for (const std::function<void()>& drain : drains) drain();
  // No date tells `touch` from a write through a mapping. Other programs' readers wait for this.
  if (!had_fingerprint)
    fingerprint_ = history_.TakeFingerprint(After(std::min(break_time / 4, kPatience * 0.8)));
  mutex_.lock();

  if (!ReleaseLease() && !had_fingerprint) fingerprint_.reset();
  yielded_at_ = Clock::now();
  Become(State::kYielded);
  try {
    Regain();                        // `touch` does not wait for its turn, and has gone.
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): so will the next reader.
  }
}

void FileGuard::Regain() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const ReadLease::Outcome outcome = lease_->Take();
  if (outcome == ReadLease::Outcome::kUnavailable) {
    Become(State::kWatched);
    return Examine();
  }
  absl::Cleanup let_go = [this] { lease_->Release(); };
  const FileHistory::Evidence now = history_.Look();
  const std::optional<std::string> why = history_.ProofOfChange(now);
  if (outcome == ReadLease::Outcome::kHasWriter) return why ? Condemn(*why) : void();

  bool is_same = history_.HasHadNoWriter(now) || (!why && history_.HasSameStamp(now.stamp));
  if (fingerprint_ && !history_.HasHadNoWriter(now)) {
    Become(State::kClosed);
    mutex_.unlock();
    is_same = !history_.ProofOfChange({now.stamp}) && history_.TakeFingerprint() == fingerprint_;
    mutex_.lock();
  }
  if (!is_same) return Condemn(why.value_or(kWritten));
  std::move(let_go).Cancel();
  history_.Accept(now);
  Become(State::kLeased);
}

void FileGuard::Become(State state) {
  state_ = state;
  ++alarms_;
  changed_.notify_all();
}

void FileGuard::Condemn(std::string why) {
  why_changed_ = std::move(why);
  if (lease_ != nullptr) lease_->Release();
  Become(State::kChanged);
}

void FileGuard::FailChanged(std::string_view why) const {
  Fail(PAGER_ERROR_FILE_CHANGED, "{} changed while it was open: {}", Printable(history_.path()),
       why);
}

}  // namespace libpager
