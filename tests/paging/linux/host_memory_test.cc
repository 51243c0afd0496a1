// What paging takes of the host: RAM that is locked, and bytes that are read.
#include <future>

#include "libpager/api/handles.h"
#include "libpager/api/machine.h"
#include "libpager/host/pinning_budget.h"
#include "libpager/os/linux/procfs.h"
#include "tests/paging/linux/file_reads.h"
#include "tests/planner/llama.h"
#include "tests/sim/sim.h"
#include "tests/support/page_cache.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(Simulated, AFileThatFitsThePinningBudgetIsMappedOnceAndNeverReadAgain) {
  const TestModel model = Layers(16, 4);
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const uint64_t read = file_reads.bytes;
  Steps(vbar, model, stream);
  const uint64_t registrations = sim::Calls("cuMemHostRegister");
  for (int step = 1; step < 10; ++step) {
    if (step < 3) vbar.Unload();
    Steps(vbar, model, stream);
  }
  EXPECT_EQ(file_reads.bytes, read);
  EXPECT_EQ(sim::Calls("cuMemHostRegister"), registrations);
  EXPECT_GE(sim::Live().registered_bytes, model.bytes);
  EXPECT_THAT(Logged(PAGER_LOG_INFO), ElementsAre(AllOf(HasSubstr("0 B is read in stages"),
                                                        HasSubstr("PAGER_PINNING_BUDGET"))));
}

TEST_F(Simulated, VbarsOfOneFileShareWhatIsLocked) {
  const TestModel model = Layers(16, 4);
  pager::Model one_tensor;
  one_tensor.Add(
      {.name = "w3", .bytes = 4 * page(), .path = model.path.c_str(), .offset = 8 + 12 * page()});
  pager::Pager pager(Options(model.bytes));
  pager::Vbar first(pager, model.model);
  void* stream = NewStream();
  Steps(first, model, stream);
  const uint64_t registrations = sim::Calls("cuMemHostRegister");
  pager::Vbar second(pager, one_tensor);
  EXPECT_EQ(pager.Stats().pinned_host_bytes, first.Stats().pinned_host_bytes);
  first.Close();
  const pager::Lease lease = second.Pin(0, stream);
  Read(stream, lease.Address(0), model.contents[3]);
  EXPECT_EQ(sim::Calls("cuMemHostRegister"), registrations);
  EXPECT_EQ(pager.Stats().staged_bytes, 0U);
}

TEST_F(Simulated, ALargeModelLeavesRoomForTheDriversOwnTables) {
  const TestModel model = Layers(64, 32);
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, NewStream());
  EXPECT_EQ(pager.Stats().peak_device_bytes, sim::PeakDeviceBytes() + (4 + 3) * page());
  EXPECT_LE(pager.Stats().peak_device_bytes, model.bytes / 2);
}

TEST_F(Simulated, TheEnvironmentOverridesThePinningBudget) {
  const ScopedVariable nothing("PAGER_PINNING_BUDGET", "0");
  const TestModel model = Layers(4, 1);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  const uint64_t read = file_reads.bytes;
  Steps(vbar, model, NewStream(), 3);
  EXPECT_EQ(file_reads.bytes - read, model.bytes);
  EXPECT_EQ(sim::Calls("cuMemHostRegister"), 0U);
}

TEST_F(Simulated, ModelsBeyondThePinningBudgetAreReadAgainInsteadOfKept) {
  const std::array<TestModel, 3> models{Layers(25, 4), Layers(25, 4), Layers(25, 4)};
  pager_options options = Options(50 * page());
  options.pinning_budget = 128 * page();
  pager::Pager pager(options);
  std::vector<pager::Vbar> vbars;
  vbars.reserve(models.size());
  for (const TestModel& model : models) vbars.emplace_back(pager, model.model);
  void* stream = NewStream();
  for (size_t turn = 0; turn < 6; ++turn) {
    const Bytes staged = pager.Stats().staged_bytes;
    Steps(vbars[turn % 3], models[turn % 3], stream, 2);
    EXPECT_LE(sim::Live().registered_bytes, options.pinning_budget);
    if (turn % 3 == 2) {
      EXPECT_GE(pager.Stats().staged_bytes - staged, models[2].bytes);
    }
  }
  EXPECT_EQ(vbars[0].Stats().staged_bytes, 0U);
  EXPECT_THAT(pager.Stats().pinned_host_bytes,
              ::testing::AllOf(::testing::Ge(sim::Live().registered_bytes),
                               ::testing::Le(options.pinning_budget)));
}

TEST_F(Simulated, RamGrowsByWhatIsSaidToBeLockedAndHoldsNoSecondCopy) {
  const TestModel model(std::vector(8, 9 * kMiB / 2));  // A power of two could hide rounding.
  const auto resident = [](const char* kind) {
    return static_cast<double>(ReadCount("/proc/self/status", kind) * kKiB);
  };
  const auto mapped = [&] { return resident("RssFile:") + resident("RssShmem:"); };
  pager::Pager pager(Options(model.bytes));
  const auto open_and_lock = [&] {
    pager::Vbar vbar(pager, model.model);
    pager.get()->pager.host().registrar().AwaitIdle();
    return vbar;
  };
  open_and_lock().Close();  // Its code is in RAM now.
  pager.get()->pager.host().AwaitReleases();

  const double mapped_before = mapped();
  const double private_before = resident("RssAnon:");
  const pager::Vbar vbar = open_and_lock();
  for (const Bytes figure : {model.bytes, pager.Stats().pinned_host_bytes}) {
    EXPECT_NEAR((mapped() - mapped_before) / static_cast<double>(figure), 1, 0.05);
  }
  if (!kUnderSanitizer) {
    EXPECT_LT(resident("RssAnon:") - private_before, model.bytes / 10);
  }
}

class OnHost : public Rig {
  void SetUp() override { Start({.device = "host"}); }
};

TEST_F(OnHost, ItsFramesTakeWhatThePlanAndTheStatisticsSay) {
  const TestModel model(
      std::vector(8, 9 * kMiB / 2));  // Not a power of two, which could be rounded.
  const Bytes before = ReadCount("/proc/self/status", "RssShmem:") * kKiB;
  pager::Pager pager(Options(2 * model.bytes));
  pager::Vbar vbar(pager, model.model);
  const pager::Lease lease = vbar.Pin(std::array{0U, 1U, 2U, 3U, 4U, 5U, 6U, 7U});
  const auto grown =
      static_cast<double>(ReadCount("/proc/self/status", "RssShmem:") * kKiB - before);
  const pager_stats stats = pager.Stats();
  for (const Bytes figure : {model.bytes, stats.resident_bytes, stats.device_bytes}) {
    EXPECT_NEAR(grown / static_cast<double>(figure), 1, 0.02);
  }
}

class FakeMachine : public TempFolder {
 public:
  explicit FakeMachine(const char* cgroups) {
    Write("proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 1024 kB\nMemAvailable: 20971520 kB\n");
    Write("proc/self/cgroup", cgroups);
  }
  void Set(const std::string& file, Bytes bytes) {
    Write("sys/fs/cgroup/" + file, std::to_string(bytes));
  }
  PinningBudget Budget(std::optional<Bytes> limit = {}) { return {limit, ReadHostMemory(path())}; }
};

TEST(PinningBudget, TheDefaultRespectsAvailableRamAndExplicitLimitsHold) {
  FakeMachine machine("0::/\n");
  EXPECT_EQ(machine.Budget().limit(), 15 * kGiB);
  EXPECT_THAT(machine.Budget().reason(), HasSubstr("meminfo"));
  EXPECT_FALSE(machine.Budget(0).Take(1));
  PinningBudget budget = machine.Budget(kGiB);
  EXPECT_TRUE(budget.Take(kGiB));
  EXPECT_FALSE(budget.Take(1));
}

TEST(PinningBudget, DefaultBudgetsOfOneProcessShareTheRam) {
  FakeMachine machine("0::/\n");
  PinningBudget first = machine.Budget();
  ASSERT_TRUE(first.Take(10 * kGiB));
  EXPECT_FALSE(machine.Budget().Take(10 * kGiB));
  first.GiveBack(10 * kGiB);
}

TEST(PinningBudget, TheTightestCgroupV2LimitWinsAndIsNamed) {
  FakeMachine machine("0::/parent/child\n");
  machine.Write("sys/fs/cgroup/parent/child/memory.max", "max\n");
  machine.Set("parent/memory.max", 2 * kGiB);
  machine.Set("parent/memory.current", 768 * kMiB);
  machine.Write("sys/fs/cgroup/parent/memory.stat", "anon 1\ninactive_file 536870912\n");
  EXPECT_EQ(machine.Budget().limit(), 768 * kMiB);
  EXPECT_FALSE(machine.Budget().Take(4 * kGiB));
  EXPECT_THAT(machine.Budget().reason(), HasSubstr("parent/memory.max leaves 1.75 GiB"));
  machine.Set("parent/child/memory.high", kGiB);
  EXPECT_THAT(machine.Budget().reason(), HasSubstr("child/memory.high"));
}

TEST(PinningBudget, TheTightestCgroupV1LimitWinsAndIsNamed) {
  FakeMachine machine("5:cpu,cpuacct:/other\n4:memory:/parent/child\n");
  machine.Set("memory/other/memory.limit_in_bytes", kMiB);
  machine.Set("memory/parent/child/memory.limit_in_bytes", 9223372036854771712U);
  machine.Set("memory/parent/memory.limit_in_bytes", 2 * kGiB);
  EXPECT_EQ(machine.Budget().limit(), kGiB);
  EXPECT_THAT(machine.Budget().reason(), HasSubstr("parent/memory.limit_in_bytes"));
}

TEST(PinningBudget, InAContainerTheMountItselfIsTheGroup) {
  FakeMachine machine("0::/docker/0123abc\n");
  machine.Set("memory.max", 2 * kGiB);
  EXPECT_EQ(machine.Budget().limit(), kGiB);
}

TEST(Cgroups, APlanReadsFromDiskWhatTheirLimitCannotHold) {
  const Llama llama(4096);
  const auto plan = [&](const FakeMachine& host) {
    const Machine machine =
        CompleteMachine({.memory = {kGiB}, .disk_rate = 1e9}, "cuda", ReadHostMemory(host.path()));
    return MakeForecast({.models = {llama.view()}}, machine);
  };
  for (const auto& [groups, file] : {std::pair("0::/a/b\n", "a/memory.max"),
                                     {"4:memory:/a/b\n", "memory/a/memory.limit_in_bytes"}}) {
    FakeMachine host(groups);
    EXPECT_EQ(plan(host).disk_bytes, 0U);
    host.Set(file, 3 * kGiB / 2);
    const Forecast limited = plan(host);
    EXPECT_GT(limited.disk_bytes, limited.streamed_bytes - limited.host_budget_bytes);
    EXPECT_THAT(limited.assumptions, ::testing::Contains(HasSubstr(file)));
  }
}

}  // namespace
}  // namespace libpager::test
