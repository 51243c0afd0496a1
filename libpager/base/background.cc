#include "libpager/base/background.h"

#include <optional>
#include <utility>

namespace libpager {

Background::~Background() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Background::Post(std::function<void()> task, bool is_urgent) {
  const Lock lock(mutex_);
  if (!stopping_ && threads_.size() < std::min(most_threads_, posts_ - finishes_ + 1))
    threads_.emplace_back([this] { Run(); });
  (is_urgent ? urgent_ : others_).push_back(std::move(task));
  ++posts_;
  posted_.notify_one();
}

std::shared_future<void> Background::Submit(std::function<void()> task) {
  const auto packaged = std::make_shared<std::packaged_task<void()>>(std::move(task));
  std::shared_future<void> result = packaged->get_future();
  Post([packaged] { (*packaged)(); });
  return result;
}

void Background::Drain(const std::function<void()>& meanwhile) {
  for (std::optional<uint64_t> goal;; meanwhile()) {
    const Lock lock(mutex_);
    if (!goal) goal = posts_;
    if (finishes_ >= *goal) return;
    finished_.wait_for(mutex_, std::chrono::milliseconds(5));
  }
}

void Background::Run() {
  if (on_start_) on_start_();
  for (;;) {
    std::function<void()> task;
    {
      const Lock lock(mutex_);
      while (!stopping_ && urgent_.empty() && others_.empty()) posted_.wait(mutex_);
      auto& queue = urgent_.empty() ? others_ : urgent_;
      if (queue.empty()) return;
      task = std::move(queue.front());
      queue.pop_front();
    }
    std::exchange(task, nullptr)();
    const Lock lock(mutex_);
    ++finishes_;
    finished_.notify_all();
  }
}

}  // namespace libpager
