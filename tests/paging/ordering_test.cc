// Races whose order the test controls, under the simulated GPU's judge.
#include <future>
#include <map>
#include <set>

#include "tests/sim/sim.h"
#include "tests/support/engine_graph.h"
#include "tests/support/held_work.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

uint64_t MappingCalls() {
  uint64_t calls = 0;
  for (const char* name :
       {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap", "cuMemRelease"}) {
    calls += sim::Calls(name);
  }
  return calls;
}

TEST_F(Simulated, WholeStepsAreQueuedWithNoWaitAndNoMappingCall) {
  const TestModel model = Layers(24, 3);
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const uint64_t calls = MappingCalls();
  {
    const auto held = Hold(stream);
    Steps(vbar, model, stream, 3);
  }
  EXPECT_EQ(MappingCalls(), calls);
  vbar.Close();
  EXPECT_EQ(sim::DeviceWideWaits(), 0U);
}

TEST_F(Simulated, APageThatAGraphStreamsIsNotMovedWhileItRuns) {
  const TestModel model = Layers(8, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Graph scope(vbar);
  const EngineGraph graph(stream, [&] {
    for (uint32_t id = 0; id < model.size(); ++id) vbar.Pin(id, stream).Unpin();
  });
  scope.EndCapture();
  auto held = Hold(stream);
  {
    const pager::Lease lease = scope.Pin(stream);
    graph.Launch(stream);
  }
  pager.SetBudget(model.bytes);  // Each page now gets a frame of its own.
  ExpectToWaitFor(std::move(held), [&] { Use(vbar, model, 0, NewStream()); });
}

TEST_F(Simulated, PrefetchStaysAheadOfAHostThatWaitsAfterEveryWeight) {
  const TestModel model = Layers(40, 2);
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const uint64_t demands = pager.Stats().demand_fills;
  for (uint32_t use = 0; use < 2 * model.size(); ++use) {
    Use(vbar, model, use % model.size(), stream);
    Finish(stream);
  }
  EXPECT_EQ(pager.Stats().demand_fills, demands);
}

TEST_F(Simulated, UnmappingWaitsForTheKernelAndHoldsNoLock) {
  const TestModel model = Layers(4, 1);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  pager::Vbar other(pager, model.model);
  void* slow = NewStream();
  void* fast = NewStream();
  const std::array<std::function<void()>, 3> unmappers{
      [&] { pager.SetBudget(page()); }, [&] { vbar.Unload(); }, [&] { vbar.Close(); }};
  for (const auto& unmap : unmappers) {
    pager.SetBudget(2 * model.bytes);
    Steps(other, model, fast);
    const pager::Lease kept = other.Pin(0, fast);
    auto held = Hold(slow);
    Steps(vbar, model, slow);
    ExpectToWaitFor(std::move(held), unmap, [&] { Use(other, model, 0, fast); });
  }
}

TEST_F(Simulated, NoSlowCallToTheDriverHoldsUpAResidentPin) {
  const std::map<std::string, std::vector<const char*>> slow_calls{
      {"aliased", {"cuMemCreate", "cuMemMap", "cuMemUnmap", "cuMemRelease"}},
      {"unaliased", {"cuMemMap", "cuMemUnmap"}},
      {"plain", {"cuMemAlloc"}}};
  const TestModel model = Layers(8, 1);
  const TestModel small = Layers(1, 1);
  for (const auto& [path, calls] : slow_calls) {
    pager_options options = Options(4 * page());
    options.memory_path = path.c_str();
    pager::Pager pager(options);
    pager::Vbar other(pager, small.model);
    const pager::Lease kept = other.Pin(0, PAGER_NO_STREAM);
    std::set<const char*> seen;
    std::mutex mutex;
    std::list<std::future<void>> pins;
    for (const char* call : calls) {
      sim::BeforeEach(call, [&, call] {
        const auto pin = [&] { other.Pin(0, PAGER_NO_STREAM).Unpin(); };
        const std::lock_guard lock(mutex);
        seen.insert(call);
        if (HasFailure()) return;
        EXPECT_EQ(pins.emplace_back(std::async(std::launch::async, pin)).wait_for(Seconds(60)),
                  std::future_status::ready)
            << call;
      });
    }
    {
      pager::Vbar vbar(pager, model.model);
      Steps(vbar, model, NewStream(), 2);
      pager.Free(pager.Allocate(page(), nullptr), nullptr);
    }
    for (const char* call : calls) sim::BeforeEach(call, {});
    EXPECT_EQ(seen.size(), calls.size()) << path;
  }
}

TEST_F(Simulated, APageMovesToAnotherFrameOnlyAfterItsOwnKernel) {
  const TestModel model = Layers(3, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* slow = NewStream();
  void* fast = NewStream();
  const auto pin = [&](uint64_t id, void* stream) {
    return vbar.PinRanges(std::array{pager_range{id, 0, page()}}, stream);
  };
  pager::Lease one = pin(1, fast);
  auto held = Hold(slow);
  pager::Lease zero = pin(0, slow);
  Read(slow, zero.Address(0), model.contents[0]);
  zero.Unpin();
  const pager::Lease two = pin(2, slow);  // Takes the frame that page 0 is mapped to.
  one.Unpin();
  ExpectToWaitFor(std::move(held), [&] { zero = pin(0, fast); });
  Read(fast, zero.Address(0), model.contents[0]);
}

TEST_F(Simulated, ResidentLeasesOnTheNullStreamShareAFenceThatStillGuardsEach) {
  TestModel model = Layers(40, 1);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, nullptr, 2);
  const uint64_t records = sim::Calls("cuEventRecord");
  for (uint32_t id = 0; id < model.size(); ++id) vbar.Pin(id).Unpin();
  EXPECT_EQ(sim::Calls("cuEventRecord") - records, 3U);

  // A lease with a fence of its own comes between two that share one.
  Use(vbar, model, 0, nullptr);
  vbar.PinRanges(std::array{pager_range{1, 0, 1}}).Unpin();
  auto held = Hold(nullptr);
  Use(vbar, model, 1, nullptr);
  void* other = NewStream();
  pager::Lease lease = vbar.Pin(1, other, PAGER_PIN_WRITE);
  Write(other, lease.Address<void>(1), "overwritten");
  lease.Unpin();
  Use(vbar, model, 2, nullptr);
  ExpectToWaitFor(std::move(held), [&] { vbar.Unload(); });
}

TEST_F(Simulated, ResidentLeasesShareAFenceWhileOthersStream) {
  const TestModel model = Layers(40, 1);
  pager::Pager pager(Options(30 * page()));
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, nullptr, 3);
  const uint64_t records = sim::Calls("cuEventRecord");
  Steps(vbar, model, nullptr, 1);
  const uint64_t streamed = vbar.Stats().streamed_bytes_per_step / page();
  // Besides the test's own: one for each streamed page's copy and lease, and a few for the rest.
  EXPECT_LE(sim::Calls("cuEventRecord") - records - model.size(), (2 * streamed) + 3);

  auto held = Hold(nullptr);
  Steps(vbar, model, nullptr, 1);
  ExpectToWaitFor(std::move(held), [&] { vbar.Unload(); });
}

TEST_F(Simulated, ClosingWaitsForAKernelThatReadsInPlace) {
  const TestModel model({4 * page(), 4 * page()}, [](uint32_t, pager_tensor& tensor, auto&) {
    tensor.flags = PAGER_TENSOR_TABLE;
  });
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  auto held = Hold(stream);
  pager::Lease rows = vbar.Pin(0, stream, PAGER_PIN_ROWS);
  Read(stream, rows.Address(0), model.contents[0]);
  rows.Unpin();
  EXPECT_EQ(pager.Stats().uploaded_bytes, 0U);
  ExpectToWaitFor(std::move(held), [&] { vbar.Close(); });
}

TEST_F(Simulated, AnEditedTableIsReadInPlaceOnlyOnceItHasReachedRam) {
  TestModel model({4 * page(), 4 * page()},
                  [](uint32_t, pager_tensor& tensor, auto&) { tensor.flags = PAGER_TENSOR_TABLE; });
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Use(vbar, model, 1, stream);  // Both are now mapped, so no later pin has to wait for that.
  pager::Lease lease = vbar.Pin(0, stream, PAGER_PIN_WRITE);
  std::ranges::reverse(model.contents[0]);
  Write(stream, lease.Address<char>(0), model.contents[0]);
  auto held = Hold(stream);
  lease.Unpin();
  Use(vbar, model, 1, stream);
  ExpectToWaitFor(std::move(held), [&] { lease = vbar.Pin(0, stream, PAGER_PIN_ROWS); });
  Read(stream, lease.Address(0), model.contents[0]);
  lease.Unpin();

  // A later edit goes into that copy, and only the reader's stream waits for it.
  lease = vbar.Pin(0, stream, PAGER_PIN_WRITE);
  std::ranges::reverse(model.contents[0]);
  Write(stream, lease.Address<char>(0), model.contents[0]);
  held = Hold(stream);
  lease.Unpin();
  Use(vbar, model, 1, stream);
  void* other = NewStream();
  lease = vbar.Pin(0, other, PAGER_PIN_ROWS);
  Read(other, lease.Address(0), model.contents[0]);
}

TEST_F(Simulated, RevertingWaitsForTheCopiesOfWhatItDrops) {
  const TestModel model = Layers(2, 2);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  auto held = Hold(stream);
  vbar.Pin(0, stream, PAGER_PIN_WRITE).Unpin();
  ExpectToWaitFor(std::move(held), [&] { vbar.Revert(); });
}

TEST_F(Simulated, AStagingBufferIsNotReusedBeforeItsCopyHasRun) {
  const TestModel model = Layers(60, 1);  // More fills than there are staging buffers.
  pager_options options = Options(60 * page());
  options.pinning_budget = PAGER_NO_PINNING;
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  sim::StallCopies();
  ExpectToWaitFor({nullptr, [](void*) { sim::ReleaseCopies(); }},
                  [&] { Steps(vbar, model, stream); });
}

TEST_F(Simulated, NeighbouringPagesCrossTheLinkInOneCopy) {
  const TestModel model = Layers(12, 8);
  pager::Pager pager(Options(17 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 3);
  const uint64_t copies = sim::Calls("cuMemcpyHtoDAsync");
  const Bytes uploaded = vbar.Stats().uploaded_bytes;
  Steps(vbar, model, stream);
  EXPECT_GT(vbar.Stats().uploaded_bytes - uploaded, 80 * page());
  EXPECT_LE(sim::Calls("cuMemcpyHtoDAsync") - copies, 2 * model.size());
}

TEST_F(Simulated, ADemandDoesNotQueueBehindPrefetchesThatASlowKernelHoldsUp) {
  for (const uint64_t pinning : {kGiB, PAGER_NO_PINNING}) {
    const TestModel ring = Layers(2, 60);
    const TestModel small = Layers(2, 1);
    pager_options options = Options(61 * page());
    options.pinning_budget = pinning;
    pager::Pager pager(options);
    pager::Vbar cycling(pager, ring.model);
    pager::Vbar urgent(pager, small.model);
    void* slow = NewStream();
    void* fast = NewStream();
    pager::Lease own_frame = urgent.PinRanges(std::array{pager_range{0, 0, 1}}, fast);
    Use(cycling, ring, 0, slow);
    pager::Lease last = cycling.Pin(1, slow);
    CheckReads();
    Finish(slow);
    const auto held = Hold(slow);
    const Bytes uploaded = pager.Stats().uploaded_bytes;
    last.Unpin();
    EXPECT_EQ(pager.Stats().uploaded_bytes - uploaded, 60 * page());  // All behind `slow`.
    own_frame.Unpin();
    const pager::Lease lease = urgent.PinRanges(std::array{pager_range{1, 0, page()}}, fast);
    Read(fast, lease.Address(1), small.contents[1]);
    CheckReads();
  }
}

}  // namespace
}  // namespace libpager::test
