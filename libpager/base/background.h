#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "libpager/base/mutex.h"

namespace libpager {

// Starts tasks in order, on threads that come as the tasks need them. Thread-safe.
class Background {
 public:
  explicit Background(std::function<void()> on_start = {}, size_t most_threads = 1)
      : on_start_(std::move(on_start)), most_threads_(most_threads) {}

  // Finishes every task first.
  ~Background();

  // The task must not throw. One that is urgent starts before those that are not.
  void Post(std::function<void()> task, bool is_urgent = false);
  // This one may: its exception goes to the future.
  std::shared_future<void> Submit(std::function<void()> task);

  // Waits for as many tasks as have been posted so far, and calls `meanwhile` now and then.
  void Drain(const std::function<void()>& meanwhile);

 private:
  void Run();

  const std::function<void()> on_start_;
  const size_t most_threads_;
  Mutex mutex_;
  std::condition_variable_any posted_;
  std::condition_variable_any finished_;
  std::deque<std::function<void()>> urgent_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::function<void()>> others_ ABSL_GUARDED_BY(mutex_);
  uint64_t posts_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t finishes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace libpager
