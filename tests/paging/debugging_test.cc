// The contract for PAGER_CHECK, PAGER_SYNC and PAGER_TRACE.
#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "tests/support/rig.h"

namespace libpager::test {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::StartsWith;

TEST_P(Contract, CheckingNamesTheWeightThatAKernelOverwrote) {
  const ScopedVariable check("PAGER_CHECK", "1");
  const TestModel model({page() + 5, 2 * page(), 100});
  pager_options options = Options(3 * page());
  if (staged()) options.pinning_budget = PAGER_NO_PINNING;  // A pinned copy could keep the damage.
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  pager::Lease lease = vbar.Pin(1, stream);
  Write(stream, lease.Address<char>(1) + page() + 2,
        std::string(1, static_cast<char>(~model.contents[1][page() + 2])));
  EXPECT_FAILS(lease.Unpin(), PAGER_ERROR_WRONG_BYTES,
               "weight 'w1' was wrong when it was unpinned: byte " + std::to_string(page() + 2));
  EXPECT_EQ(pager.Stats().leases, 0U);
  Steps(vbar, model, stream);
}

TEST_P(Contract, CheckingNamesTheNeighbourThatAKernelOverran) {
  const ScopedVariable check("PAGER_CHECK", "1");
  const TestModel model({512, 512});
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const pager::Lease lease = vbar.Pin(0, stream, PAGER_PIN_WRITE);
  Write(stream, lease.Address<char>(0), std::string(600, 'x'));
  Finish(stream);
  EXPECT_FAILS(vbar.Pin(1, stream), PAGER_ERROR_WRONG_BYTES, "'w1' was wrong when it was pinned");
}

TEST_P(Contract, CheckingPoisonsWhatIsUnpinnedAndKeepsWhatWasWritten) {
  const ScopedVariable check("PAGER_CHECK", "1");
  TestModel model = Layers(2, 1);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Lease lease = vbar.Pin(0, stream, PAGER_PIN_WRITE);
  void* stale = lease.Address<void>(0);
  Write(stream, stale, model.contents[0] = std::string(page(), 'x'));
  lease.Unpin();
  EXPECT_TRUE(CopyBack(stream, stale, page()) == std::string(page(), '\xff'));
  Steps(vbar, model, stream, 2);
}

TEST_P(Contract, SynchronousPagingLeavesNothingInFlight) {
  const ScopedVariable sync("PAGER_SYNC", "1");
  const TestModel model = Layers(8, 2);
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  const std::array streams{NewStream(), NewStream()};
  const Event event = device().CreateEvent();
  for (uint32_t id = 0; id < model.size(); ++id) {
    pager::Lease lease = vbar.Pin(id, streams[0]);
    EXPECT_EQ(pager.Stats().uploaded_bytes, (id + 1) * Bytes{2} * page());
    // The bytes are there already, even for a stream that was never told to wait.
    EXPECT_TRUE(CopyBack(streams[1], lease.Address(id), 2 * page()) == model.contents[id]);
    Read(streams[0], lease.Address(id), model.contents[id], kSlow);
    device().Record(event, Stream{reinterpret_cast<uintptr_t>(streams[0])});
    lease.Unpin();
    EXPECT_TRUE(device().Query(event));
  }
  device().DestroyEvent(event);
}

TEST_P(Contract, ATraceShowsCopiesWaitsAndEvictionsByWeight) {
  const TestModel model({page(), page(), page()}, [](uint32_t id, pager_tensor& tensor, auto&) {
    if (id == 1) tensor.weight_name = "a \"quoted\"\n\xff name";
  });
  const std::string path = model.folder / "trace.json";
  const ScopedVariable trace("PAGER_TRACE", path);
  {
    pager::Pager pager(Options(page()));
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    Steps(vbar, model, stream, 2);
    pager::Lease lease = vbar.Pin(0, stream);
    std::future<void> unloading;
    const auto held = Hold(stream);
    Read(stream, lease.Address(0), model.contents[0]);
    lease.Unpin();
    const uint64_t waits = pager.Stats().host_waits;
    unloading = std::async(std::launch::async, [&] { vbar.Unload(); });
    while (pager.Stats().host_waits == waits) std::this_thread::yield();
  }

  std::set<std::string> names;
  for (const auto& event : nlohmann::json::parse(std::ifstream(path))) {
    if (event["ph"] != "X") continue;
    EXPECT_GE(event["dur"].get<double>(), 0);
    names.insert(event["name"].get<std::string>());
  }
  EXPECT_THAT(names, IsSupersetOf({on_host() ? "read w2" : "copy w2", "evict w0",
                                   R"(evict a "quoted"\x0a\xff name)"}));
  EXPECT_THAT(names, Contains(StartsWith("wait ")));
}

TEST(Variables, MayHaveBlanksQuotesAndCapitals) {
  const ScopedVariable sync("PAGER_SYNC", "1 ");
  const ScopedVariable packing("PAGER_PACKING", "OFF");
  const ScopedVariable path("PAGER_MEMORY_PATH", "\"Plain\" ");
  const ScopedVariable host("PAGER_HOST_BUDGET", "\"8 GiB\"");
  const ScopedVariable unset("PAGER_KERNELS", " ");
  const ScopedVariable level("PAGER_LOG", "Error\r");
  const Options options = WithEnvironment({});
  EXPECT_TRUE(options.sync && options.kernels);
  EXPECT_EQ(options.packing, PackingUse::kOff);
  EXPECT_EQ(options.memory_path, MemoryPath::kPlain);
  EXPECT_EQ(options.host_budget, 8 * kGiB);
  EXPECT_NO_THROW(Log());
}

TEST_P(Contract, ABadVariableIsNamed) {
  for (const char* name :
       {"PAGER_CHECK", "PAGER_SYNC", "PAGER_STALL_LIMIT", "PAGER_PINNING_BUDGET",
        "PAGER_HOST_BUDGET", "PAGER_MEMORY_PATH", "PAGER_UNIFIED", "PAGER_KERNELS"}) {
    const ScopedVariable variable(name, "perhaps");
    EXPECT_FAILS(pager::Pager(Options(page())), PAGER_ERROR_INVALID_ARGUMENT, name);
  }
  const ScopedVariable trace("PAGER_TRACE", "/no/such/folder/trace.json");
  EXPECT_FAILS(pager::Pager(Options(page())), PAGER_ERROR_IO, "PAGER_TRACE");
}

}  // namespace
}  // namespace libpager::test
