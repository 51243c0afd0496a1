#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "libpager/base/mutex.h"

namespace libpager {

// Runs tasks in order on one thread, which starts with the first task. Tasks must not throw.
class Background {
 public:
  explicit Background(std::function<void()> on_start = {}) : on_start_(std::move(on_start)) {}

  // Finishes every task first.
  ~Background();

  void Post(std::function<void()> task);

 private:
  void Run();

  const std::function<void()> on_start_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace libpager
