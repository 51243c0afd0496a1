#include "libpager/os/file_history.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <map>

#include "libpager/base/error.h"
#include "libpager/base/mutex.h"
#include "libpager/os/parallel.h"
#include "libpager/os/process.h"
#include "libpager/os/read_lease.h"

namespace libpager {

// The watches of all of the process's files. Thread-safe.
class FileHistory::Inotify {
 public:
  // Nothing if the user's limits are spent.
  std::optional<int> Add(const Descriptor& file) {
    const std::string path = Format("/proc/self/fd/{}", file.get());
    const Lock lock(mutex_);
    const int watch = inotify_add_watch(descriptor_.get(), path.c_str(),
                                        IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF);
    if (watch < 0) return {};
    ++watched_[watch].users;
    return watch;
  }

  void Remove(int watch) noexcept {
    const Lock lock(mutex_);
    if (--watched_[watch].users > 0) return;
    watched_.erase(watch);
    inotify_rm_watch(descriptor_.get(), watch);
  }

  // Takes in what has happened so far. Returns a count that moves whenever anything has.
  // An event about a file, unlike one about a folder, is followed by no name.
  uint64_t Read() {
    alignas(inotify_event) std::array<std::byte, 64 * sizeof(inotify_event)> buffer;
    const Lock lock(mutex_);
    for (;; ++reads_) {
      const ssize_t bytes = read(descriptor_.get(), buffer.data(), buffer.size());
      if (bytes <= 0) return reads_;
      for (ssize_t at = 0; at < bytes; at += sizeof(inotify_event)) {
        const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[at]);
        if ((event.mask & IN_Q_OVERFLOW) != 0) {
          for (auto& [watch, watched] : watched_) ++watched.events.overflows;
        } else if (const auto found = watched_.find(event.wd); found != watched_.end()) {
          FileEvents& events = found->second.events;
          if ((event.mask & IN_MODIFY) != 0) ++events.writes;
          if ((event.mask & IN_CLOSE_WRITE) != 0) ++events.writers_gone;
          if ((event.mask & (IN_ATTRIB | IN_MOVE_SELF)) != 0) ++events.other_changes;
        }
      }
    }
  }

  FileEvents EventsOf(int watch) {
    const Lock lock(mutex_);
    return watched_.at(watch).events;
  }

 private:
  struct Watched {
    FileEvents events;
    size_t users = 0;  // Watches of one inode have one id.
  };

  const Descriptor descriptor_{inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
  Mutex mutex_;
  uint64_t reads_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<int, Watched> watched_ ABSL_GUARDED_BY(mutex_);
};

uint64_t FileHistory::ReadEvents() { return PerProcess<Inotify>().Read(); }

FileHistory::FileHistory(std::shared_ptr<const Descriptor> file, std::string path)
    : file_(std::move(file)),
      path_(std::move(path)),
      is_local_(IsOnLocalFileSystem(*file_)),
      inotify_(PerProcess<Inotify>()),
      watch_(inotify_.Add(*file_)),
      accepted_(Look()),
      size_(accepted_.stamp.size) {}

FileHistory::~FileHistory() {
  if (watch_ && &inotify_ == &PerProcess<Inotify>()) inotify_.Remove(*watch_);
}

// The stamp is read last, so that no event is spent before the change of dates that it explains.
FileHistory::Evidence FileHistory::Look() const {
  if (!watch_) return {StampOf(*file_, path_)};
  inotify_.Read();
  const FileEvents events = inotify_.EventsOf(*watch_);
  return {StampOf(*file_, path_), events};
}

std::optional<FileEvents> FileHistory::EventsSince(const Evidence& now) const {
  const std::optional<FileEvents>& before = accepted_.events;
  if (!now.events || !before || now.events->overflows != before->overflows) return {};
  return FileEvents{now.events->writes - before->writes,
                    now.events->writers_gone - before->writers_gone,
                    now.events->other_changes - before->other_changes};
}

std::optional<std::string> FileHistory::ProofOfChange(const Evidence& now) const {
  if (now.stamp.size != size_) return Format("from {} bytes to {}", size_, now.stamp.size);
  if (EventsSince(now).value_or(FileEvents()).writes > 0) return "it was written to";
  return {};
}

bool FileHistory::AreDatesExplained(const Evidence& now) const {
  if (HasSameStamp(now.stamp)) return true;
  const std::optional<FileEvents> events = EventsSince(now);
  // Another machine could have written, and set the date back, with no event here.
  return events && (events->other_changes > 0 ||
                    (is_local_ && now.stamp.modified_ns == accepted_.stamp.modified_ns));
}

bool FileHistory::HasHadNoWriter(const Evidence& now) const {
  const std::optional<FileEvents> events = EventsSince(now);
  return events && events->writes == 0 && events->writers_gone == 0;
}

std::optional<FileHistory::Fingerprint> FileHistory::TakeFingerprint(
    Clock::time_point deadline) const noexcept try {
  constexpr Bytes kPart = kMiB;  // It is hashed while the core's cache has it.
  Fingerprint hashes(DivideUp(size_, kPart));
  std::atomic<bool> is_whole = true;
  ParallelFor(hashes.size(), [&](size_t index) {
    thread_local std::string part;
    part.resize(std::min(kPart, size_ - index * kPart));
    if (!is_whole || Clock::now() > deadline ||
        ReadAt(*file_, index * kPart, std::as_writable_bytes(std::span(part)), path_) <
            part.size()) {
      is_whole = false;
      return;
    }
    hashes[index] = std::hash<std::string>()(part);
  });
  return is_whole ? std::optional(std::move(hashes)) : std::nullopt;
} catch (const std::exception&) {
  return {};
}

}  // namespace libpager
