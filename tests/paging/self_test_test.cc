// Which memory path a device gets, and why.
#include "tests/paging/machines.h"
#include "tests/support/engine_graph.h"

namespace libpager::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using SelfTest = Machines;

TEST_F(SelfTest, EachMachineGetsTheBestPathThatWorksOnIt) {
  const std::vector<std::array<const char*, 3>> expected{
      {"v100", "aliased", ""},
      {"turing", "aliased", ""},
      {"gb10", "aliased", ""},
      {"vgpu", "plain", "the driver reports none"},
      {"geforce", "aliased", ""},
      {"rocm_quick_unmap", "unaliased", "reported to be incoherent"},
      {"rocm_6_0", "plain", "from 6.1 on, and this is 6.0"},
      {"rocm_leaks", "plain", "freed no memory"},
      {"rocm_leaks_while_reserved", "plain", "freed no memory"},
      {"rocm_fragile_ranges", "unaliased", ""},
      {"rocm_mixed_sizes", "unaliased", ""},
      {"rocm_fresh_mappings", "plain", "lost what was written"},
      {"rocm", "plain", "unmapping waits"},
      {"rocm_incoherent_aliases", "unaliased", ""}};
  for (const auto& [profile, chosen, reason] : expected) {
    Restart(sim::Profile(profile), std::string_view(profile).starts_with("rocm") ? "hip" : "cuda");
    EXPECT_STREQ(NameOf(path()), chosen) << profile;
    EXPECT_THAT(device().info().path_reason, HasSubstr(reason)) << profile;
    EXPECT_EQ(sim::DeviceBytes(), 0U) << profile;
  }
}

TEST_F(SelfTest, AModelRunsWithNoVirtualMemoryOrWithReservationsRejected) {
  Restart({.virtual_memory = false});
  EXPECT_EQ(RunAModel(Options(6 * page())), "plain");
  EXPECT_EQ(sim::Calls("cuMemAddressReserve"), 0U);
  EXPECT_THAT(Logged(PAGER_LOG_INFO), Contains(HasSubstr("plain memory path: no virtual memory")));

  Restart({.bugs = {.rejects_reservations = true}});
  EXPECT_EQ(RunAModel(Options(6 * page())), "plain");
  EXPECT_THAT(Logged(PAGER_LOG_WARNING),
              ElementsAre(AllOf(HasSubstr("self-test"), HasSubstr("cuMemAddressReserve"))));
}

TEST_F(SelfTest, IncoherentAliasesCostOnlyTheAliases) {
  Restart({.bugs = {.incoherent_aliases = true}});
  EXPECT_EQ(RunAModel(Options(6 * page())), "unaliased");
  EXPECT_THAT(Logged(PAGER_LOG_WARNING),
              ElementsAre(HasSubstr("two mappings of one frame differed")));
}

TEST_F(SelfTest, OneFailedCallCondemnsNoPath) {
  sim::InjectFault({.name = "cuMemMap", .error = sim::kUnknown});
  EXPECT_EQ(RunAModel(Options(6 * page())), "aliased");
  EXPECT_EQ(sim::FiredFault(), "cuMemMap");
}

TEST_F(SelfTest, AFullDeviceIsAnErrorAndNoReasonToStepDown) {
  ASSERT_TRUE(sim::SetForeignBytes(device().ReadMemory().total));
  EXPECT_FAILS(pager::Pager(Options(page())), PAGER_ERROR_OUT_OF_MEMORY, "cuMemCreate");
}

TEST_F(SelfTest, EachPathCanBeForcedUnlessItGivesWrongBytes) {
  Restart(sim::Profile("rocm"), "hip");
  pager_options options = Options(6 * page());
  for (const char* forced : {"aliased", "unaliased", "plain"}) {
    options.memory_path = forced;
    EXPECT_EQ(RunAModel(options), forced);
  }
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), IsEmpty());
  {
    const ScopedVariable variable("PAGER_MEMORY_PATH", "aliased");
    EXPECT_EQ(RunAModel(options), "aliased");
  }
  options.memory_path = "fast";
  EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_INVALID_ARGUMENT, "'fast' is not a memory path");

  for (const auto& [profile, fault] :
       {std::pair("rocm_incoherent_aliases", "differed"), {"rocm_6_0", "no virtual memory"}}) {
    Restart(sim::Profile(profile), "hip");
    options = Options(page());
    options.memory_path = "aliased";
    EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_UNSUPPORTED, fault);
  }
}

TEST_F(SelfTest, ItWaitsForNoOtherWorkAndBreaksNoCapture) {
  void* captured = NewStream();
  const auto held = Hold(NewStream());
  std::optional<pager::Pager> pager;
  const EngineGraph graph(captured, [&] { pager.emplace(Options(page())); });
  EXPECT_EQ(pager->MemoryPath(), "aliased");
}

TEST_F(SelfTest, ASizeThatCannotBeMadeAccessibleLeavesNothingHalfMapped) {
  Restart({.bugs = {.refused_access_bytes = 8192}});
  const TestModel small({100, page() + 1, 3 * page()});
  const TestModel large(std::vector(8, 32 * page() + 5));  // It gets pages of the refused size.
  pager::Pager pager(Options(512 * page()));
  pager::Vbar small_vbar(pager, small.model);
  pager::Vbar large_vbar(pager, large.model);
  void* stream = NewStream();
  Steps(small_vbar, small, stream);
  const sim::Resources before = sim::Live();
  for (uint32_t id = 0; id < large.size(); ++id) {
    EXPECT_FAILS(large_vbar.Pin(id, stream), PAGER_ERROR_DEVICE, "cuMemSetAccess");
  }
  EXPECT_EQ(sim::Live().mappings, before.mappings);
  EXPECT_EQ(sim::Live().device_bytes, before.device_bytes);
  EXPECT_EQ(large_vbar.Stats().loaded_bytes, 0U);
  Steps(small_vbar, small, stream);
}

TEST_F(SelfTest, ReservationsGoByTheModelsAndAreGivenBack) {
  Restart({.memory = 96 * kGiB, .address_space = 256 * kGiB}, "cuda", 2 * kMiB);
  pager::Model model;
  const auto never_read = [](void*, uint64_t, void*, uint64_t) { return 1; };
  for (const char* name : {"first", "second"})
    model.Add({.name = name, .bytes = 5 * kGiB, .read = never_read});
  pager::Pager pager(Options(90 * kGiB));
  std::list<pager::Vbar> open;
  while (open.size() < 10) open.emplace_back(pager, model);
  EXPECT_EQ(sim::Live().reserved_bytes, 100 * kGiB);
  for (int round = 0; round < (kUnderSanitizer ? 50 : 5000); ++round)
    pager::Vbar(pager, model).Close();
  EXPECT_EQ(sim::Live().reserved_bytes, 100 * kGiB);
  while (open.size() < 25) open.emplace_back(pager, model);
  EXPECT_FAILS(pager::Vbar(pager, model), PAGER_ERROR_OUT_OF_ADDRESSES, "10.0 GiB");
}

}  // namespace
}  // namespace libpager::test
