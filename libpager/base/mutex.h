#pragma once

#include <absl/base/thread_annotations.h>

#include <atomic>
#include <mutex>
#include <thread>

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

// For a few instructions that every pin runs. It costs half of what a Mutex does.
class ABSL_LOCKABLE SpinLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    while (is_held_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() { is_held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag is_held_;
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

// Lets go of a lock that is held, until it is destroyed.
template <typename Lockable>
class Unlock {
 public:
  explicit Unlock(Lockable& mutex) ABSL_NO_THREAD_SAFETY_ANALYSIS : mutex_(mutex) {
    mutex.unlock();
  }
  ~Unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }
  Unlock(const Unlock&) = delete;
  Unlock& operator=(const Unlock&) = delete;

 private:
  Lockable& mutex_;
};

}  // namespace libpager
