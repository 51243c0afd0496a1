#include <gtest/gtest.h>

#include <future>

#include "libpager/base/error.h"
#include "libpager/os/process.h"
#include "tests/support/backend.h"

namespace libpager::test {

std::vector<std::string> DevicesUnderTest() { return {"cuda"}; }

std::string PrepareGpu() {
  // Never closed, so that the context is not made anew for every test.
  static const auto* const absence = [] {
    try {
      static const Device* const kept = OpenDevice("cuda", nullptr, *new Log).release();
      return new std::string(kept->info().is_host ? "not a GPU" : "");
    } catch (const Error& error) {
      return new std::string(Format("needs a GPU: {}", error.what()));
    }
  }();
  return *absence;
}

void JudgeGpu() {}  // A card keeps no record. The bytes that it read are the evidence.

std::shared_ptr<void> HoldGpuStream(Stream stream) {
  auto opened = std::make_shared<std::promise<void>>();
  const auto launch = reinterpret_cast<int (*)(Stream, void (*)(void*), void*)>(
      LoadSymbol("libcuda.so.1", "cuLaunchHostFunc"));
  const auto hold = [](void* argument) {
    const std::unique_ptr<std::future<void>> future(static_cast<std::future<void>*>(argument));
    EXPECT_EQ(future->wait_for(std::chrono::seconds(10)), std::future_status::ready)
        << "the test waited for work that it was holding back";
  };
  EXPECT_EQ(launch(stream, hold, new std::future<void>(opened->get_future())), 0);
  return opened;
}

}  // namespace libpager::test
