#pragma once

#include <absl/base/thread_annotations.h>

#include <mutex>

namespace libpager {

// std::mutex, annotated for clang's -Wthread-safety. std::condition_variable_any waits on it.
class ABSL_LOCKABLE Mutex {
 public:
  // Tries for a few microseconds first: in a virtual machine, waking a sleeper takes far longer
  // than our locks are held.
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    for (int tries = 0; tries < 500; ++tries) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

template <typename Lockable>
class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(Lockable& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex.lock();
  }
  ~Lock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  Lockable& mutex_;
};

}  // namespace libpager
