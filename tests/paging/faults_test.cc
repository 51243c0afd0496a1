// Whatever fails, an error comes back, nothing leaks, and a retry gives the right bytes.
#include <future>
#include <set>
#include <thread>

#include "libpager/api/handles.h"
#include "libpager/base/error.h"
#include "tests/paging/faults.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

#define PAGER_NAME_OF(name, version, parameters, hip_name) #name,
const std::array kDriverCalls{PAGER_GPU_REQUIRED(PAGER_NAME_OF) PAGER_GPU_OPTIONAL(PAGER_NAME_OF)
                                  PAGER_CUDA_ONLY(PAGER_NAME_OF)};

// The pager can do without the others, or tries them again by itself.
const std::set<std::string> kMustBeReported{"cuInit",
                                            "cuMemAddressReserve",
                                            "cuMemCreate",
                                            "cuMemMap",
                                            "cuMemSetAccess",
                                            "cuMemUnmap",
                                            "cuMemRelease",
                                            "cuMemHostAlloc",
                                            "cuMemcpyHtoDAsync",
                                            "cuMemcpyDtoHAsync",
                                            "cuEventCreate",
                                            "cuStreamCreate",
                                            "cuStreamWaitEvent",
                                            "cuEventQuery",
                                            "cuEventRecord"};

TEST_F(Faults, EachDriverCallFailsOnceInTurn) {
  for (const std::string name : kDriverCalls) {
    if (name == "cuGetErrorName") continue;  // Only called after another has failed.
    FailInTurn(name, /*for_good=*/false);
  }
  EXPECT_THAT(never_fired_, ::testing::IsSubsetOf(kNotInALifeCycle));
}

// A prefetch keeps its failures to itself, and which calls are a prefetch's depends on timing.
TEST_F(Faults, OneFailureOfACallThatThePagerNeedsReachesTheCaller) {
  prefetches_ = false;
  for (const std::string& name : kMustBeReported) {
    EXPECT_GT(FailInTurn(name, /*for_good=*/false), 0U) << name;
  }
}

TEST_F(Faults, EachDriverCallFailsUntilItIsMendedInTurn) {
  // Nothing can give back a resource whose free never works. That has a test of its own.
  const std::set<std::string> hopeless{
      "cuCtxPopCurrent",     "cuCtxPushCurrent", "cuDevicePrimaryCtxRelease",
      "cuEventDestroy",      "cuMemAddressFree", "cuMemFreeHost",
      "cuMemHostUnregister", "cuStreamDestroy",  "cuGetErrorName"};
  for (const std::string name : kDriverCalls) {
    if (hopeless.contains(name)) continue;
    EXPECT_GE(FailInTurn(name, /*for_good=*/true), kMustBeReported.count(name)) << name;
  }
  EXPECT_THAT(never_fired_, ::testing::IsSubsetOf(kNotInALifeCycle));
}

TEST_F(Faults, EachCallOfTheOtherPathsFailsInTurn) {
  path_ = "plain";
  EXPECT_EQ(FailInTurn("cuMemFree", /*for_good=*/false), 0U);
  for (const char* name : {"cuMemAlloc", "cuMemcpyHtoDAsync"}) {
    EXPECT_GT(FailInTurn(name, /*for_good=*/true), 0U) << name;
  }
  path_ = "unaliased";
  for (const char* name : {"cuMemMap", "cuMemSetAccess", "cuMemUnmap"}) {
    prefetches_ = true;
    FailInTurn(name, /*for_good=*/false);
    prefetches_ = false;
    EXPECT_GT(FailInTurn(name, /*for_good=*/false), 0U) << name;
  }
  EXPECT_THAT(never_fired_, IsEmpty());
}

TEST_F(Faults, EachDriverCallOfAGraphFailsInTurn) {
  const TestModel model = Layers(6, 1);
  pager::Pager pager(Options(3 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const auto capture_and_launch = [&] {
    pager::Graph scope(vbar);
    sim::cuStreamBeginCapture(stream, cuda::kCaptureModeRelaxed);
    const auto pins = Outcome([&] {
      for (uint32_t id = 0; id < model.size(); ++id) vbar.Pin(id, stream).Unpin();
    });
    void* graph = nullptr;
    sim::cuStreamEndCapture(stream, &graph);
    if (pins.first != PAGER_OK) throw Error(pins.first, pins.second);
    scope.EndCapture();
    vbar.Unload();
    pager::Lease lease = scope.Pin(stream);
    EXPECT_EQ(sim::cuGraphLaunch(graph, stream), cuda::kSuccess);
    lease.Unpin();
  };
  for (const std::string name :
       {"cuMemCreate", "cuMemMap", "cuMemcpyHtoDAsync", "cuStreamCreate", "cuStreamWaitEvent",
        "cuEventCreate", "cuEventRecord", "cuStreamIsCapturing"}) {
    int reported = 0;
    for (uint64_t nth = 1;; ++nth) {
      SCOPED_TRACE(Format("call {} of {}", nth, name));
      vbar.Unload();
      sim::InjectFault({.name = name, .nth = nth});
      const auto [status, message] = Outcome(capture_and_launch);
      const bool fired = sim::FiredFault().has_value();
      sim::ClearFault();
      if (status != PAGER_OK) {
        EXPECT_THAT(message, HasSubstr(name));
        ++reported;
      }
      ASSERT_EQ(pager.Stats().leases, 0U);
      Steps(vbar, model, stream);
      if (!fired) break;
    }
    EXPECT_GT(reported, 0) << name;
  }
}

TEST_F(Faults, ACallbackThatFailsIsAReadErrorAndIsAskedAgain) {
  static std::atomic<int> result;
  const TestModel model({page()}, [](uint32_t, pager_tensor& tensor, const std::string& content) {
    tensor.path = nullptr;
    tensor.read_user = const_cast<char*>(content.data());
    tensor.read = [](void* user, uint64_t offset, void* out, uint64_t bytes) {
      std::copy_n(static_cast<char*>(user) + offset, bytes, static_cast<char*>(out));
      return result.load();
    };
  });
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  result = 42;
  EXPECT_FAILS(vbar.Pin(0, PAGER_NO_STREAM), PAGER_ERROR_IO, "returned 42");
  result = 0;
  Steps(vbar, model, NewStream());
}

TEST_F(Faults, ARestoreThatRunsOutOfMemoryRollsBackAndCanBeRetried) {
  const TestModel model = Layers(1, 20);
  pager::Pager pager(Options(model.bytes));
  void* stream = NewStream();
  for (const Bytes free_pages : {0, 1, 2, 8, 9, 19}) {
    // A first pin prefetches as well as demands.
    pager::Vbar vbar(pager, model.model);
    if (free_pages % 2 == 1) {
      Steps(vbar, model, stream);
      vbar.Unload();
    }
    ASSERT_TRUE(sim::SetForeignBytes(sim::Config{}.memory - free_pages * page()));
    EXPECT_FAILS(vbar.Pin(0, stream), PAGER_ERROR_OUT_OF_MEMORY, "cuMemCreate");
    EXPECT_EQ(sim::DeviceBytes(), 0U) << free_pages;
    EXPECT_EQ(pager.Stats().leases, 0U);
    ASSERT_TRUE(sim::SetForeignBytes(0));
    Steps(vbar, model, stream);
  }
}

TEST_F(Faults, AFreeThatNeverWorksIsLoggedAndNothingElseLeaks) {
  const TestModel model = Layers(1, 1);
  const sim::Resources idle = sim::Live();
  void* address = nullptr;
  {
    pager::Pager pager(Options(page()));
    pager::Vbar vbar(pager, model.model);
    address = vbar.Pin(0).Address<void>(0);
    sim::InjectFault({.name = "cuMemAddressFree", .for_good = true});
  }
  sim::ClearFault();
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("cuMemAddressFree")));
  device().Unreserve(reinterpret_cast<Address>(address), page());
  EXPECT_EQ(sim::Live(), idle);
}

TEST_F(Faults, AStickyErrorIsReportedOnceAndEverythingStillCloses) {
  for (const uint64_t pinning : {kGiB, PAGER_NO_PINNING}) {
    Stop();
    JudgeGpu();
    Start({.device = "cuda"});
    const TestModel model = Layers(8, 2);
    pager_options options = Options(8 * page());
    options.pinning_budget = pinning;
    pager::Pager pager(options);
    pager::Vbar vbar(pager, model.model);
    pager::Lease written = vbar.Pin(0, nullptr, PAGER_PIN_WRITE);
    written.Unpin();
    pager::Lease held = vbar.Pin(1);
    void* stream = NewStream();  // A pin asks the driver about it before it counts as pinned.
    sim::InjectStickyError();

    const auto [status, message] = Outcome([&] { (void)vbar.Pin(2, stream); });
    EXPECT_EQ(status, PAGER_ERROR_DEVICE_LOST);
    EXPECT_THAT(message, ::testing::MatchesRegex(
                             "device lost: cu\\w+ failed with .*700.*newest first: 'w1', 'w0'"));
    EXPECT_FAILS(vbar.Pin(1), PAGER_ERROR_DEVICE_LOST, "device lost");
    EXPECT_FAILS(pager.SetBudget(4 * page()), PAGER_ERROR_DEVICE_LOST, "device lost");
    EXPECT_FAILS(pager::Vbar(pager, model.model), PAGER_ERROR_DEVICE_LOST, "device lost");
    EXPECT_FAILS(held.Unpin(), PAGER_ERROR_DEVICE_LOST, "device lost");
    EXPECT_EQ(pager.Stats().leases, 0U);
    vbar.Unload();
    vbar.Close();
    EXPECT_EQ(pager.Stats().device_bytes, 0U);
    EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(message));
  }
}

TEST_F(Faults, TheWaitThatEndsAPagerGoesOnIfItFindsTheDeviceLost) {
  const TestModel model = Model();
  pager::Pager handle(Options(4 * page()));
  Pager& pager = handle.get()->pager;
  std::promise<void> release;
  sim::BeforeEach("cuMemHostRegister",
                  [released = release.get_future().share()] { released.wait(); });
  const pager::Vbar vbar(handle, model.model);
  pager.link().Upload(Urgency::kDemand, {}, {}, "a copy that the wait asks about");
  sim::InjectStickyError();
  auto waiting = std::async(std::launch::async, [&] { pager.host().registrar().AwaitIdle(); });
  while (!pager.device().lost()) std::this_thread::yield();
  release.set_value();
  EXPECT_NO_THROW(waiting.get());
}

TEST_F(Faults, AStickyErrorAtAnyMomentLeaksNothing) {
  const TestModel model = Model();
  const pager_options options = Options(4 * page());
  for (uint64_t nth = 1; !HasFailure(); nth += 3) {
    Stop();
    JudgeGpu();
    Start({.device = "cuda"});
    std::pair<pager_status, std::string> outcome;
    {
      pager::Pager pager(Options(options.budget));
      sim::InjectFault({.nth = nth, .sticky = true});
      outcome = Outcome([&] {
        pager::Vbar vbar(pager, model.model);
        for (const uint32_t id : {1, 2, 3, 0, 2})
          vbar.Pin(id, nullptr, id == 2 ? PAGER_PIN_WRITE : 0).Unpin();
      });
    }
    EXPECT_THAT(outcome.first, ::testing::AnyOf(PAGER_OK, PAGER_ERROR_DEVICE_LOST))
        << outcome.second;
    const bool fired = sim::FiredFault().has_value();
    sim::ClearFault();
    if (fired) continue;
    EXPECT_GT(nth, 30U) << "too few faults fired";
    break;
  }
}

}  // namespace
}  // namespace libpager::test
