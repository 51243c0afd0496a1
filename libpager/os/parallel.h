#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "libpager/os/process.h"

namespace libpager {

// Calls `work(i)` for each i below `count`, by default on all cores, and rethrows a failure.
template <typename Work>
void ParallelFor(size_t count, Work work, size_t most_threads = UsableCores()) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads;
  while (threads.size() < std::min(count, most_threads)) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (size_t i = next++; i < count; i = next++) work(i);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace libpager
