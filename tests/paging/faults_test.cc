// Whatever fails, an error comes back, nothing leaks, and a retry gives the right bytes.
#include <unistd.h>

#include <set>

#include "libpager/base/error.h"
#include "tests/paging/file_reads.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Under a sanitizer a life cycle is ten times slower, so of very frequent calls only a sample
// fails.
uint64_t NextToFail(uint64_t nth) { return nth + (kUnderSanitizer && nth >= 12 ? 17 : 1); }

// Every other fault must fire. Those of graphs, the plain path, packing and experts have other
// sweeps.
const std::set<std::string> kNotInALifeCycle{
    "cuCtxGetDevice",   "cuDriverGetVersion", "cuEventElapsedTime",  "cuLaunchKernel",
    "cuMemAlloc",       "cuMemFree",          "cuMemcpyDtoDAsync",   "cuModuleGetFunction",
    "cuModuleLoadData", "cuModuleUnload",     "cuStreamAddCallback", "cuStreamIsCapturing"};

class Faults : public Simulated {
 protected:
  // The simulator's faults would hit the rig's own calls too, so this engine makes none: it looks
  // at device memory from outside. Every call that fails is made again once `mend` has run.
  std::vector<std::string> LifeCycle(TestModel& model, uint64_t pinning,
                                     const std::function<void()>& mend) {
    std::vector<std::string> errors;
    const auto insist = [&](const std::function<pager_status()>& call) {
      for (int tries = 0; call() != PAGER_OK; ++tries) {
        errors.emplace_back(pager_error_message());
        mend();
        ASSERT_LT(tries, 8) << errors.back();  // Reads that had failed already may yet report.
      }
    };
    pager_options options = Options(4 * page());
    options.pinning_budget = pinning;
    options.memory_path = path_;
    pager_t* pager = nullptr;
    pager_vbar* vbar = nullptr;
    insist([&] { return pager_create(&options, &pager); });
    if (once_created_) once_created_();
    insist([&] { return pager_vbar_open(pager, model.model.get(), &vbar); });
    std::vector<std::string> contents = model.contents;
    const auto use = [&](uint32_t id, uint32_t flags, void* stream = nullptr) {
      pager_lease* lease = nullptr;
      void* address = nullptr;
      const pager_range whole{.tensor = id, .bytes = contents[id].size()};
      insist([&] {
        return prefetches_ ? pager_pin(vbar, &id, 1, stream, flags, &lease)
                           : pager_pin_ranges(vbar, &whole, 1, stream, flags, &lease);
      });
      ASSERT_EQ(pager_lease_address(lease, id, &address), PAGER_OK);
      sim::Drain();
      std::string seen(contents[id].size(), '\0');
      const auto pointer = reinterpret_cast<cuda::Pointer>(address);
      if (sim::Peek(pointer, seen.data(), seen.size())) {
        EXPECT_TRUE(seen == contents[id]) << "weight " << id;
      } else {
        EXPECT_EQ(flags, PAGER_PIN_ROWS);
      }
      if (flags == PAGER_PIN_WRITE) {
        EXPECT_TRUE(sim::Poke(pointer, contents[id].replace(0, 3, "new").data(), 3));
      }
      insist([&] { return pager_unpin(lease); });
    };
    if (prefetches_) use(0, PAGER_PIN_ROWS);
    for (const uint32_t id : {1, 2, 3, 1}) use(id, 0);
    use(2, PAGER_PIN_WRITE);
    insist([&] { return pager_set_budget(pager, 3 * page()); });
    use(0, 0, PAGER_NO_STREAM);
    insist([&] { return pager_vbar_unload(vbar); });
    const pager_range range{.tensor = 1, .bytes = 1};
    pager_lease* lease = nullptr;
    insist([&] { return pager_pin_ranges(vbar, &range, 1, nullptr, 0, &lease); });
    insist([&] { return pager_unpin(lease); });
    use(2, 0);
    insist([&] { return pager_vbar_revert(vbar); });
    insist([&] { return pager_set_headroom(pager, page()); });
    insist([&] { return pager_vbar_close(vbar); });
    insist([&] { return pager_destroy(pager); });
    return errors;
  }

  TestModel Model() {
    return TestModel({2 * page(), page() + 8, page(), 2 * page()},
                     [](uint32_t id, pager_tensor& tensor, const std::string& content) {
                       if (id == 0) tensor.flags = PAGER_TENSOR_TABLE;
                       if (id != 3) return;
                       tensor.path = nullptr;
                       tensor.memory = content.data();
                       tensor.tail_padding = 8;
                     });
  }

  // Fails each call of one function in turn. Returns how many of those failures reached the caller.
  size_t FailInTurn(const std::string& name, bool for_good) {
    TestModel model = Model();
    const sim::Resources idle = sim::Live();
    size_t reported = 0;
    for (uint64_t nth = 1; !HasFailure(); nth = prefetches_ ? NextToFail(nth) : nth + 1) {
      SCOPED_TRACE(Format("call {} of {}", nth, name));
      bool fired = false;
      const auto mend = [&] {
        fired |= sim::FiredFault().has_value();
        sim::ClearFault();
      };
      // The self-test cannot give its frame back while these fail, and nobody can mend them then.
      const std::set<std::string> needed{"cuMemUnmap", "cuMemRelease", "cuEventRecord",
                                         "cuEventQuery"};
      const auto inject = [&] {
        sim::InjectFault({.name = name, .nth = nth, .for_good = for_good});
      };
      once_created_ = for_good && needed.contains(name) ? std::function(inject) : nullptr;
      if (!once_created_) inject();
      for (const std::string& error : LifeCycle(model, kGiB, mend)) {
        EXPECT_THAT(error, HasSubstr(name == "cuMemAddressReserve" ? "addresses" : name));
        ++reported;
      }
      mend();
      EXPECT_EQ(sim::Live(), idle);
      EXPECT_THAT(sim::TakeViolations(), IsEmpty());
      if (nth == 1 && !fired) never_fired_.insert(name);
      if (!fired || (reported > 0 && !prefetches_)) break;
    }
    return reported;
  }

  const char* path_ = "aliased";  // Forced, or the self-test would step around the fault.
  std::function<void()> once_created_;
  std::set<std::string> never_fired_;
  bool prefetches_ = true;  // Otherwise it pins ranges, which start none.
};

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

TEST_F(Faults, EachReadFailsInTurn) {
  TestModel model = Model();
  const sim::Resources idle = sim::Live();
  size_t reported = 0;
  for (uint64_t nth = 1; !HasFailure(); nth = NextToFail(nth)) {
    prefetches_ = nth > 1;  // So that one failure is certain to be a pin's own.
    file_reads.failing_call = file_reads.calls + nth;
    for (const std::string& error : LifeCycle(model, PAGER_NO_PINNING, [] {})) {
      EXPECT_THAT(error, HasSubstr("cannot read " + model.path));
      ++reported;
    }
    EXPECT_EQ(sim::Live(), idle);
    if (file_reads.calls < file_reads.failing_call.exchange(0)) break;
  }
  EXPECT_GT(reported, 0U);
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
    EXPECT_THAT(message,
                ::testing::MatchesRegex(
                    "device lost: cu[A-Za-z]+ failed with .*700.*newest first: 'w1', 'w0'"));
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
