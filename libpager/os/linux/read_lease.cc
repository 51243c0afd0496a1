#include "libpager/os/read_lease.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "libpager/base/mutex.h"
#include "libpager/os/file_io.h"
#include "libpager/os/linux/file_system.h"

namespace libpager {
namespace {

// Nothing else sends it, so the listener can take none that was meant for the program.
constexpr int kBreakSignal = SIGSTKFLT;

// F_SETLEASE.
class KernelLease final : public ReadLease {
 public:
  KernelLease(const Descriptor& file, std::function<void()> on_signal);
  ~KernelLease() override;

  Outcome Take() override;
  bool IsBreaking() const override;
  bool Release() override;

 private:
  class Listener;

  const std::shared_ptr<Listener> listener_;
  const std::function<void()> on_signal_;
  const Descriptor descriptor_;  // Of its own, since a lease goes with every copy of it.
};

// The thread to which the kernel sends the signal. It lives as long as there is a lease.
class KernelLease::Listener {
 public:
  struct Leases {
    Mutex mutex;
    std::set<const KernelLease*> leases;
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
    for (const KernelLease* lease : std::exchange(All().leases, {}))
      close(lease->descriptor_.get());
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
        for (const KernelLease* lease : All().leases) {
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

KernelLease::KernelLease(const Descriptor& file, std::function<void()> on_signal)
    : listener_(Listener::Get()),
      on_signal_(std::move(on_signal)),
      descriptor_(IsOnLocalFileSystem(file) ? Reopen(file, FileAccess::kRead) : Descriptor()) {
  const Lock lock(Listener::All().mutex);
  Listener::All().leases.insert(this);
}

KernelLease::~KernelLease() {
  Release();
  const Lock lock(Listener::All().mutex);
  Listener::All().leases.erase(this);
}

// The kernel forgets where the signal goes whenever a lease ends.
ReadLease::Outcome KernelLease::Take() {
  const f_owner_ex owner{F_OWNER_TID, listener_->thread_id()};
  if (fcntl(descriptor_.get(), F_SETSIG, kBreakSignal) != 0 ||
      fcntl(descriptor_.get(), F_SETOWN_EX, &owner) != 0) {
    return Outcome::kUnavailable;
  }
  if (fcntl(descriptor_.get(), F_SETLEASE, F_RDLCK) == 0) return Outcome::kGranted;
  return errno == EAGAIN ? Outcome::kHasWriter : Outcome::kUnavailable;
}

bool KernelLease::IsBreaking() const { return fcntl(descriptor_.get(), F_GETLEASE) != F_RDLCK; }

bool KernelLease::Release() { return fcntl(descriptor_.get(), F_SETLEASE, F_UNLCK) == 0; }

}  // namespace

std::unique_ptr<ReadLease> ReadLease::For(const Descriptor& file, std::function<void()> on_signal) {
  return std::make_unique<KernelLease>(file, std::move(on_signal));
}

Seconds ReadLease::BreakTime() {
  int seconds = 0;
  std::ifstream("/proc/sys/fs/lease-break-time") >> seconds;
  return Seconds(seconds > 0 ? seconds : 45);
}

}  // namespace libpager
