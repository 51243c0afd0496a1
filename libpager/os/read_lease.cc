#include "libpager/os/read_lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "libpager/base/mutex.h"
#include "libpager/os/file.h"

namespace libpager {
namespace {

// Nothing else sends it, so the listener can take none that was meant for the program.
constexpr int kBreakSignal = SIGSTKFLT;

}  // namespace

// The thread to which the kernel sends the signal. It lives as long as there is a lease.
class ReadLease::Listener {
 public:
  struct Leases {
    Mutex mutex;
    std::set<const ReadLease*> leases;
    std::weak_ptr<Listener> listener;
  };

  static Leases& All() {
    static Leases& all = *new Leases;  // Threads may outlive main.
    return all;
  }

  static std::shared_ptr<Listener> Get() {
    [[maybe_unused]] static const int registered = pthread_atfork(BeforeFork, InParent, InChild);
    const Lock lock(All().mutex);
    std::shared_ptr<Listener> listener = All().listener.lock();
    if (listener == nullptr) All().listener = listener = std::make_shared<Listener>();
    return listener;
  }

  ~Listener() {
    stopping_ = true;
    pthread_kill(thread_.native_handle(), kBreakSignal);
    thread_.join();
  }

  pid_t thread_id() const { return thread_id_; }

 private:
  static void BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS { All().mutex.lock(); }
  static void InParent() ABSL_NO_THREAD_SAFETY_ANALYSIS { All().mutex.unlock(); }

  // If it outlived its parent, the child would keep writers waiting for nobody.
  static void InChild() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (const ReadLease* lease : std::exchange(All().leases, {})) close(lease->descriptor_.get());
    All().listener.reset();
    All().mutex.unlock();
  }

  void Run() {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    started_.set_value(static_cast<pid_t>(syscall(SYS_gettid)));
    sigemptyset(&signals);
    sigaddset(&signals, kBreakSignal);
    for (int signal = 0; sigwait(&signals, &signal) == 0 && !stopping_;) {
      std::vector<std::function<void()>> calls;
      {
        const Lock lock(All().mutex);
        for (const ReadLease* lease : All().leases) {
          if (lease->listener_.get() == this) calls.push_back(lease->on_signal_);
        }
      }
      for (const std::function<void()>& call : calls) call();
    }
  }

  std::atomic<bool> stopping_ = false;
  std::promise<pid_t> started_;
  std::future<pid_t> start_ = started_.get_future();
  std::thread thread_{[this] { Run(); }};
  const pid_t thread_id_ = start_.get();
};

// Others may grant a lease that binds this machine alone, or refuse one as if there were a writer.
bool IsOnLocalFileSystem(const Descriptor& file) {
  constexpr uint32_t kBcachefs = 0xca451a4e;
  constexpr uint32_t kExfat = 0x2011bab0;
  constexpr uint32_t kNtfs3 = 0x7366746e;
  constexpr uint32_t kZfs = 0x2fc12fc1;
  constexpr uint32_t kLocal[] = {BTRFS_SUPER_MAGIC,
                                 EXT4_SUPER_MAGIC,
                                 F2FS_SUPER_MAGIC,
                                 MSDOS_SUPER_MAGIC,
                                 OVERLAYFS_SUPER_MAGIC,
                                 TMPFS_MAGIC,
                                 XFS_SUPER_MAGIC,
                                 kBcachefs,
                                 kExfat,
                                 kNtfs3,
                                 kZfs};
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) > 0;
}

Seconds ReadLease::BreakTime() {
  int seconds = 0;
  std::ifstream("/proc/sys/fs/lease-break-time") >> seconds;
  return Seconds(seconds > 0 ? seconds : 45);
}

ReadLease::ReadLease(const Descriptor& file, std::function<void()> on_signal)
    : listener_(Listener::Get()),
      on_signal_(std::move(on_signal)),
      descriptor_(IsOnLocalFileSystem(file) ? Reopen(file.get(), O_RDONLY) : Descriptor()) {
  const Lock lock(Listener::All().mutex);
  Listener::All().leases.insert(this);
}

ReadLease::~ReadLease() {
  Release();
  const Lock lock(Listener::All().mutex);
  Listener::All().leases.erase(this);
}

// The kernel forgets where the signal goes whenever a lease ends.
ReadLease::Outcome ReadLease::Take() const {
  const f_owner_ex owner{F_OWNER_TID, listener_->thread_id()};
  if (fcntl(descriptor_.get(), F_SETSIG, kBreakSignal) != 0 ||
      fcntl(descriptor_.get(), F_SETOWN_EX, &owner) != 0) {
    return Outcome::kUnavailable;
  }
  if (fcntl(descriptor_.get(), F_SETLEASE, F_RDLCK) == 0) return Outcome::kGranted;
  return errno == EAGAIN ? Outcome::kHasWriter : Outcome::kUnavailable;
}

bool ReadLease::IsBreaking() const { return fcntl(descriptor_.get(), F_GETLEASE) != F_RDLCK; }

bool ReadLease::Release() const { return fcntl(descriptor_.get(), F_SETLEASE, F_UNLCK) == 0; }

}  // namespace libpager
