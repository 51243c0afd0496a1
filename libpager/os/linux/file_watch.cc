#include "libpager/os/file_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <map>

#include "libpager/base/format.h"
#include "libpager/base/mutex.h"
#include "libpager/os/linux/file_system.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

// The watches of all of the process's files. Thread-safe.
class Inotify {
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

class InotifyWatch final : public FileWatch {
 public:
  InotifyWatch(Inotify& inotify, int watch, bool is_local)
      : inotify_(inotify), watch_(watch), is_local_(is_local) {}

  ~InotifyWatch() override {
    if (&inotify_ == &PerProcess<Inotify>()) inotify_.Remove(watch_);
  }

  FileEvents Read() override {
    inotify_.Read();
    return inotify_.EventsOf(watch_);
  }

  bool sees_every_writer() const override { return is_local_; }

 private:
  Inotify& inotify_;
  const int watch_;
  const bool is_local_;
};

}  // namespace

std::unique_ptr<FileWatch> FileWatch::Of(const Descriptor& file) {
  auto& inotify = PerProcess<Inotify>();
  const std::optional<int> watch = inotify.Add(file);
  if (!watch) return nullptr;
  return std::make_unique<InotifyWatch>(inotify, *watch, IsOnLocalFileSystem(file));
}

uint64_t FileWatch::ReadAll() { return PerProcess<Inotify>().Read(); }

}  // namespace libpager
