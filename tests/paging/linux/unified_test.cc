// GPUs whose memory is the host's RAM.
#include <nlohmann/json.hpp>

#include "libpager/device/unified.h"
#include "libpager/os/linux/procfs.h"
#include "tests/paging/machines.h"
#include "tests/support/page_cache.h"

namespace libpager::test {
namespace {

using Unified = Machines;

TEST_F(Unified, ThePageCacheCountsAsFreeUnlessTheDeviceHasOnlyAPartOfRam) {
  const HostMemory spark{.available = 110 * kGiB, .total = 122 * kGiB};
  EXPECT_EQ(UnifiedMemory({2 * kGiB, 121 * kGiB}, spark, true).free, 110 * kGiB);
  EXPECT_EQ(UnifiedMemory({121 * kGiB, 121 * kGiB}, spark, true).free, 110 * kGiB);
  EXPECT_EQ(
      UnifiedMemory({40 * kGiB, 48 * kGiB}, {.available = 60 * kGiB, .total = 64 * kGiB}, true)
          .free,
      40 * kGiB);
  EXPECT_EQ(
      UnifiedMemory({40 * kGiB, 48 * kGiB}, {.available = 9 * kGiB, .total = 64 * kGiB}, true).free,
      9 * kGiB);
}

TEST_F(Unified, MemoryThatTheFirmwareHasSetAsideIsNotRam) {
  const TempFolder root;
  root.Write("sys/bus/pci/devices/0000:c5:00.0/mem_info_vram_total", "103079215104\n");
  EXPECT_FALSE(AllocatesFromRam(96 * kGiB, ReadAmdVram("0000:c5:00.0", root.path())));
  EXPECT_TRUE(AllocatesFromRam(96 * kGiB, ReadAmdVram("0000:c6:00.0", root.path())));
  EXPECT_TRUE(AllocatesFromRam(128 * kGiB, 512 * kMiB));
}

TEST_F(Unified, AnAutomaticBudgetGoesByAvailableRam) {
  const Bytes ram = ReadHostMemory().total;
  Restart({.integrated = true, .memory = ram});
  ASSERT_TRUE(sim::SetForeignBytes(ram - kMiB));  // As the driver sees a full page cache.
  const Bytes budget = pager::Pager(Options(PAGER_BUDGET_AUTO)).Stats().budget_bytes;
  EXPECT_GT(budget, 16 * kMiB);
  EXPECT_LT(budget, ram);
  const ScopedVariable separate("PAGER_UNIFIED", "0");
  EXPECT_LT(pager::Pager(Options(PAGER_BUDGET_AUTO)).Stats().budget_bytes, kMiB);
}

TEST_F(Unified, WhatStaysOnTheDeviceHasNoSecondCopy) {
  for (const bool integrated : {true, false}) {
    Restart({.integrated = integrated}, "cuda", 2 * kMiB);
    const TestModel model(std::vector(4, 4 * page()));
    const File file(model.path);
    file.Flush();
    DropFromCache(file, 0, file.size());
    if (CachedBytes(model.path) > model.bytes / 2) GTEST_SKIP() << "the temporary folder is in RAM";
    std::vector<std::byte> all(file.size());
    file.Read(0, all);

    pager::Pager pager(Options(model.bytes));
    pager::Vbar vbar(pager, model.model);
    for (uint32_t id = 0; id < model.size(); ++id) vbar.Pin(id, PAGER_NO_STREAM).Unpin();
    EXPECT_EQ(pager.Stats().pinned_host_bytes == 0, integrated);
    EXPECT_EQ(CachedBytes(model.path) <= model.bytes / 2, integrated) << CachedBytes(model.path);
  }
}

class UnifiedPlan : public Machines {
 protected:
  nlohmann::json PlanFor(Bytes model_bytes, Bytes ram) {
    pager::Model model;
    const auto never_read = [](void*, uint64_t, void*, uint64_t) { return 1; };
    for (Bytes done = 0; done < model_bytes; done += 256 * kMiB) {
      model.Add({.name = std::to_string(done).c_str(), .bytes = 256 * kMiB, .read = never_read});
    }
    const pager_model* models[] = {model.get()};
    const pager_plan_options options{.struct_size = sizeof options, .device = "cuda", .ram = ram};
    pager_plan* plan = nullptr;
    EXPECT_EQ(pager_plan_create(models, 1, &options, &plan), PAGER_OK);
    auto json = nlohmann::json::parse(pager_plan_json(plan));
    pager_plan_destroy(plan);
    return json;
  }
};

TEST_F(UnifiedPlan, OnePoolIsCountedOnceWithHeadroomForTheSystem) {
  Restart({.integrated = true, .memory = 32 * kGiB}, "cuda", 2 * kMiB);
  const nlohmann::json plan = PlanFor(24 * kGiB, 32 * kGiB);
  EXPECT_EQ(plan.at("streamed_bytes_per_step"), 0);
  EXPECT_EQ(plan.at("headroom_bytes"), 4 * kGiB);
  EXPECT_LE(plan.at("budget_bytes").get<Bytes>() + plan.at("host_budget_bytes").get<Bytes>(),
            31 * kGiB);
}

TEST_F(UnifiedPlan, TheBudgetsTogetherStayBelowRam) {
  Restart({.integrated = true, .memory = 48 * kGiB}, "cuda", 2 * kMiB);
  const nlohmann::json plan = PlanFor(80 * kGiB, 64 * kGiB);
  EXPECT_EQ(plan.at("budget_bytes"), 41 * kGiB);
  EXPECT_THAT(plan.at("host_budget_bytes").get<Bytes>(),
              ::testing::AllOf(::testing::Gt(0U), ::testing::Lt(22 * kGiB)));
  EXPECT_GT(plan.at("disk_bytes_per_step"), 0);
}

}  // namespace
}  // namespace libpager::test
