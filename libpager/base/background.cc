#include "libpager/base/background.h"

namespace libpager {

Background::~Background() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Background::Post(std::function<void()> task) {
  const Lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Background::Run() {
  if (on_start_) on_start_();
  for (;;) {
    std::function<void()> task;
    {
      const Lock lock(mutex_);
      while (tasks_.empty() && !stopping_) changed_.wait(mutex_);
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    task();
  }
}

}  // namespace libpager
