// No wait is endless, and a slow kernel is no stall. These wait for the limit, but assert no time.
#include <future>

#include "tests/sim/sim.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

class Stalls : public Simulated {
 protected:
  pager_options Impatient(Bytes budget, uint64_t pinning = kGiB) {
    pager_options options = Options(budget);
    options.pinning_budget = pinning;
    options.stall_seconds = 0.02;
    return options;
  }

  // On a busy machine a sound read can miss so short a limit too.
  static void Patiently(const std::function<void()>& call) {
    std::pair<pager_status, std::string> outcome;
    do outcome = Outcome(call);
    while (outcome.first == PAGER_ERROR_STALLED && outcome.second.starts_with("the read"));
    if (outcome.first != PAGER_OK) throw pager::Error(outcome.first, outcome.second.c_str());
  }
};

TEST_F(Stalls, ACopyThatNeverEndsShowsInStatisticsAndIsNamed) {
  for (const uint64_t pinning : {kGiB, PAGER_NO_PINNING}) {
    const TestModel model = Layers(1, 1);
    pager::Pager pager(Impatient(page(), pinning));
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    sim::StallCopies();
    Patiently([&] { Use(vbar, model, 0, stream); });
    const char* const stall = "the copy of 'w0' to the device has made no progress";
    EXPECT_FAILS(Patiently([&] { (void)vbar.Pin(0, PAGER_NO_STREAM); }), PAGER_ERROR_STALLED,
                 stall);
    EXPECT_GT(pager.Stats().stalled_seconds, 0.02);
    EXPECT_FAILS(vbar.Close(), PAGER_ERROR_STALLED, stall);
    sim::ReleaseCopies();
    CheckReads();
    Patiently([&] { Use(vbar, model, 0, stream); });
    Patiently([&] { vbar.Close(); });
    EXPECT_EQ(pager.Stats().stalled_seconds, 0);
  }
}

TEST_F(Stalls, AReadThatNeverEndsIsNamed) {
  static std::shared_future<void> released;
  std::promise<void> release;
  released = release.get_future();
  const TestModel model({page()}, [](uint32_t, pager_tensor& tensor, const std::string& content) {
    tensor.path = nullptr;
    tensor.read_user = const_cast<char*>(content.data());
    tensor.read = [](void* user, uint64_t offset, void* out, uint64_t bytes) {
      released.wait();
      std::copy_n(static_cast<char*>(user) + offset, bytes, static_cast<char*>(out));
      return 0;
    };
  });
  pager::Pager pager(Impatient(page()));
  pager::Vbar vbar(pager, model.model);
  EXPECT_FAILS(vbar.Pin(0), PAGER_ERROR_STALLED, "the read of 'w0'");
  EXPECT_FAILS(vbar.Close(), PAGER_ERROR_STALLED, "the read of 'w0'");
  release.set_value();
  Patiently([&] { Use(vbar, model, 0, nullptr); });
  CheckReads();
}

TEST_F(Stalls, CopiesBehindASlowKernelAreNoStall) {
  const TestModel model = Layers(2, 1);
  pager::Pager pager(Impatient(page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Patiently([&] { Steps(vbar, model, stream, 2); });
  CheckReads();
  auto held = Hold(stream);
  Steps(vbar, model, stream);
  auto unload = std::async(std::launch::async, [&] { vbar.Unload(); });
  EXPECT_EQ(unload.wait_for(Seconds(0.2)), std::future_status::timeout);  // Ten times the limit.
  EXPECT_EQ(pager.Stats().stalled_seconds, 0);
  held.reset();
  unload.get();
}

}  // namespace
}  // namespace libpager::test
