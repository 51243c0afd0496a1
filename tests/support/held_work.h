#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <future>
#include <thread>

#include "tests/sim/sim.h"

namespace libpager::test {

// Runs `call`, which must come to wait for held work, and lets that work go only then.
inline void ExpectToWaitFor(std::shared_ptr<void> held, const std::function<void()>& call,
                            const std::function<void()>& meanwhile = {}) {
  const uint64_t polls = sim::BlockedPolls();
  std::atomic<bool> returned = false;
  auto thread = std::async(std::launch::async, [&] {
    call();
    returned = true;
  });
  // More polls than a call makes that merely looks.
  while (!returned && sim::BlockedPolls() < polls + 50) std::this_thread::yield();
  EXPECT_FALSE(returned);
  if (meanwhile) meanwhile();
  held.reset();
  thread.get();
}

}  // namespace libpager::test
