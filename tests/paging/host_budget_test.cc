// The contract for models that are larger than the host budget.
#include <future>
#include <random>

#include "libpager/os/page_cache.h"
#include "tests/support/short_of_ram.h"

namespace libpager::test {
namespace {

class ShortOfRam : public ShortOfRamRig, public ::testing::WithParamInterface<Setting> {
 protected:
  void SetUp() override { Start(GetParam()); }

  void ExpectWithinBudget(const pager::Pager& pager) {
    const pager_stats stats = pager.Stats();
    EXPECT_LE(stats.peak_host_bytes, stats.host_budget_bytes);
    EXPECT_LE(CachedBytesOfAll(), stats.peak_host_bytes);
  }
};

// The other settings differ in nothing that the host sees.
std::vector<Setting> HostSettings() {
  std::vector<Setting> settings = SettingsUnderTest();
  std::erase_if(settings, [](const Setting& setting) {
    if (kUnderSanitizer) return setting.label != "host" && setting.label != "cuda_direct";
    return !::testing::Matches(::testing::AnyOf("host", "cuda_direct", "cuda_staged", "cuda_plain",
                                                "vgpu", "gb10", "rocm_quick_unmap",
                                                "hip"))(setting.label);
  });
  return settings;
}

INSTANTIATE_TEST_SUITE_P(On, ShortOfRam, ::testing::ValuesIn(HostSettings()),
                         ::testing::PrintToStringParamName());

TEST_P(ShortOfRam, AStepReadsFromDiskOnlyWhatNeitherBudgetHolds) {
  const TestModel& model = ModelOf(96);
  pager::Pager pager(Budgets(16, 48));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const pager_stats before = pager.Stats();
  const Bytes physical_before = BytesReadFromDisk();
  Steps(vbar, model, stream, 3, kSlow / 20);
  CheckReads();
  const pager_stats after = pager.Stats();
  const Bytes read = after.disk_bytes - before.disk_bytes;
  // A page of the simulated GPU is as small as the disk's blocks, and lies in two of them.
  const Bytes waste = page() < layer() ? 2 : 1;
  EXPECT_GE(read / 3, after.streamed_bytes_per_step - 48 * layer());
  EXPECT_LE(read / 3, waste * after.streamed_bytes_per_step - 36 * layer());
  if (sees_the_cache()) {
    EXPECT_LE(BytesReadFromDisk() - physical_before, read + read / 4);
  }
  ExpectSteady(before, after, 3);
  ExpectWithinBudget(pager);
}

TEST_P(ShortOfRam, WhatIsResidentGivesItsRamToWhatStreams) {
  const TestModel& model = ModelOf(80);
  pager::Pager pager(Budgets(64, 48));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const Bytes read = pager.Stats().disk_bytes;
  Steps(vbar, model, stream, 2);
  EXPECT_GT(pager.Stats().streamed_bytes_per_step, 0U);
  EXPECT_EQ(pager.Stats().disk_bytes, read);
  ExpectWithinBudget(pager);
}

TEST_P(ShortOfRam, ModelsThatFitAreReadOnce) {
  const std::array models{&ModelOf(16), &ModelOf(16)};
  if (!sees_the_cache()) GTEST_SKIP() << "the page cache of temporary files cannot be seen";
  if (device().info().is_unified) GTEST_SKIP() << "resident pages have no second copy";
  pager::Pager pager(Budgets(8, 40));
  std::array vbars{pager::Vbar(pager, models[0]->model), pager::Vbar(pager, models[1]->model)};
  void* stream = NewStream();
  Bytes read = 0;
  for (size_t turn = 0; turn < 6; ++turn) {
    if (turn == 2) read = BytesReadFromDisk();
    Steps(vbars[turn % 2], *models[turn % 2], stream, 2);
    CheckReads();
    vbars[turn % 2].Unload();
  }
  EXPECT_LT(BytesReadFromDisk() - read, layer());
  EXPECT_EQ(pager.Stats().disk_bytes, 0U);
  EXPECT_LE(pager.Stats().peak_host_bytes, 40 * layer());
}

TEST_P(ShortOfRam, ModelsTakeTurnsInRamThatHoldsOne) {
  pager::Pager pager(Budgets(12, 64));
  std::vector<std::pair<const TestModel*, pager::Vbar>> open;
  open.reserve(3);
  void* stream = NewStream();
  for (size_t turn = 0; turn < 6; ++turn) {
    if (turn < 3) {
      const TestModel& model = ModelOf(24 * (turn == 0 ? 2 : 1));
      open.emplace_back(&model, pager::Vbar(pager, model.model));
    }
    auto& [model, vbar] = open[turn % 3];
    const Bytes at_first = vbar.Stats().disk_bytes;
    Steps(vbar, *model, stream, 2, kSlow / 50);
    if (turn == 3) {
      EXPECT_GT(vbar.Stats().disk_bytes, at_first);
    }
  }
  auto& [model, vbar] = open.back();
  const Bytes read = pager.Stats().disk_bytes;
  Steps(vbar, *model, stream);
  EXPECT_EQ(pager.Stats().disk_bytes, read);
  ExpectWithinBudget(pager);
}

TEST_P(ShortOfRam, AClosedModelLeavesTheCacheWhenItsRoomIsNeeded) {
  const std::array models{&ModelOf(24), &ModelOf(24)};
  pager::Pager pager(Budgets(8, 40));
  void* stream = NewStream();
  for (const TestModel* model : models) {
    pager::Vbar vbar(pager, model->model);
    Steps(vbar, *model, stream);
  }
  EXPECT_EQ(pager.Stats().disk_bytes, 0U);
  if (sees_the_cache()) {
    EXPECT_EQ(CachedBytes(models[0]->path), 0U);
  }
  EXPECT_LE(pager.Stats().peak_host_bytes, 40 * layer());
}

TEST_P(ShortOfRam, PagesOutsideAnyCycleAreKeptToo) {
  const TestModel& model = ModelOf(
      48, [](uint32_t, pager_tensor& tensor, auto&) { tensor.flags = PAGER_TENSOR_ROUTED; });
  pager::Pager pager(Budgets(8, 40));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  std::mt19937 random(1);
  for (int use = 0; use < 400; ++use) Use(vbar, model, random() % model.size(), stream);
  const pager_stats stats = pager.Stats();
  EXPECT_GT(stats.disk_bytes, 0U);
  EXPECT_LT(stats.disk_bytes, stats.uploaded_bytes * (page() < layer() ? 3 : 1) / 2);
  ExpectWithinBudget(pager);
}

TEST_P(ShortOfRam, WhatIsWrittenSpillsAndComesBack) {
  TestModel& model = ModelOf(40);
  const std::vector<std::string> original = model.contents;
  const TempFolder spills;
  const ScopedVariable folder("TMPDIR", spills.path());
  pager::Pager pager(Budgets(8, 32));
  pager::Vbar vbar(pager, model.model);
  const std::array streams{NewStream(), NewStream()};
  for (const char letter : {'a', 'b'}) {
    for (uint32_t id = 0; id < model.size(); ++id) {
      Read(streams[0], nullptr, "", kSlow / 10);  // The spill must wait for the write.
      Overwrite(vbar, model, id, streams[0], letter);
    }
    Steps(vbar, model, streams[1], 2);
    const pager_stats stats = pager.Stats();
    EXPECT_GT(stats.spilled_bytes, 0U);
    EXPECT_EQ(stats.spilled_bytes + stats.overlay_bytes, model.bytes);
  }
  ExpectWithinBudget(pager);
  vbar.Revert();
  model.contents = original;
  Steps(vbar, model, streams[1], 2);
  EXPECT_EQ(pager.Stats().spilled_bytes, 0U);
  CheckReads();
  vbar.Close();
  EXPECT_TRUE(std::filesystem::is_empty(spills.path()));
}

TEST_P(ShortOfRam, WhatIsWrittenTakesThePlaceOfTheFileInRam) {
  TestModel& model = ModelOf(40);
  // Where the pager cannot see the kernel read ahead, none must be under way.
  if (const File file(model.path); !CachedOrArriving(file, 0, file.size())) {
    FileMapping(file, 0, file.size()).Populate(0, file.size());
  }
  pager::Pager pager(Budgets(8, 48));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (uint32_t id = 0; id < model.size(); ++id) Overwrite(vbar, model, id, stream, 'a');
  Steps(vbar, model, stream, 2);
  ExpectWithinBudget(pager);
  EXPECT_LT(CachedBytesOfAll(), 8 * layer());
}

TEST_P(ShortOfRam, AWriteThatCannotSpillFailsAndLosesNothing) {
  TestModel& model = ModelOf(40);
  const ScopedVariable folder("TMPDIR", model.folder / "absent");
  pager::Pager pager(Budgets(8, 24));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const auto write_all = [&] {
    for (uint32_t id = 0; id < model.size(); ++id) Overwrite(vbar, model, id, stream, 'x');
  };
  EXPECT_FAILS(write_all(), PAGER_ERROR_IO, model.folder / "absent");
  EXPECT_GT(pager.Stats().overlay_bytes, 0U);
  Steps(vbar, model, stream, 2);
}

TEST_P(ShortOfRam, AWriteOfMoreThanTheBudgetIsRefused) {
  const TestModel model({20 * layer(), layer()});
  pager::Pager pager(Budgets(24, 18));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  EXPECT_FAILS(vbar.Pin(0, stream, PAGER_PIN_WRITE), PAGER_ERROR_BUDGET_TOO_SMALL, "host budget");
  vbar.Pin(1, stream, PAGER_PIN_WRITE).Unpin();
  Steps(vbar, model, stream);
  EXPECT_LE(pager.Stats().peak_host_bytes, 18 * layer());
}

TEST_P(ShortOfRam, ThreadsWriteRevertAndCloseWhileOthersSpill) {
  const std::array models{&ModelOf(12), &ModelOf(12), &ModelOf(12)};
  pager::Pager pager(Budgets(16, 24));
  const auto work = [&](uint32_t seed) {
    TestModel& model = *models[seed];
    const std::vector<std::string> original = model.contents;
    void* stream = NewStream();
    std::mt19937 random(seed);
    for (int round = 0; round < (kUnderSanitizer ? 2 : 4); ++round) {
      pager::Vbar vbar(pager, model.model);
      for (int use = 0; use < 30; ++use) {
        Overwrite(vbar, model, random() % model.size(), stream, static_cast<char>(random()));
        Use(vbar, model, random() % model.size(), stream);
      }
      if (round % 2 == 0) vbar.Revert();
      if (round % 2 == 0) model.contents = original;
      Steps(vbar, model, stream);
      model.contents = original;
    }
  };
  std::array threads{std::async(std::launch::async, work, 0),
                     std::async(std::launch::async, work, 1),
                     std::async(std::launch::async, work, 2)};
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_LE(pager.Stats().peak_host_bytes, 24 * layer());
}

TEST_P(ShortOfRam, TheCheckingModeAgrees) {
  const ScopedVariable check("PAGER_CHECK", "1");
  TestModel& model = ModelOf(24);
  pager::Pager pager(Budgets(8, 18));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (uint32_t id = 0; id < model.size(); id += 2) Overwrite(vbar, model, id, stream, 'c');
  Steps(vbar, model, stream);
  EXPECT_GT(pager.Stats().spilled_bytes, 0U);
}

}  // namespace
}  // namespace libpager::test
