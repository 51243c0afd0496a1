// The contract for the budget: hard, changeable, and shared among models.
#include <random>

#include "tests/support/rig.h"

namespace libpager::test {
namespace {

TEST_P(Contract, ABudgetBelowTheLargestWeightNamesTheSmallestThatWorks) {
  const TestModel model({page(), 5 * page(), page()});
  pager::Pager pager(Options(5 * page() - 1));
  const std::string smallest = std::to_string(5 * page()) + " bytes";
  EXPECT_FAILS(pager::Vbar(pager, model.model), PAGER_ERROR_BUDGET_TOO_SMALL, "'w1'");
  EXPECT_FAILS(pager::Vbar(pager, model.model), PAGER_ERROR_BUDGET_TOO_SMALL, smallest);
  pager.SetBudget(5 * page());
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, NewStream(), 2);
  EXPECT_FAILS(pager.SetBudget(4 * page()), PAGER_ERROR_BUDGET_TOO_SMALL, smallest);
  EXPECT_EQ(pager.Stats().budget_bytes, 5 * page());
  EXPECT_EQ(pager.Stats().minimum_budget_bytes, 5 * page());
}

TEST_P(Contract, APinTakesAllOrNothingAndNeverWaitsForALease) {
  const TestModel model = Layers(4, 2);
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  EXPECT_FAILS(vbar.Pin(std::array{0U, 1U, 2U}, stream), PAGER_ERROR_BUDGET_TOO_SMALL,
               std::to_string(6 * page()));
  pager::Lease held = vbar.Pin(0, stream);
  EXPECT_FAILS(vbar.Pin(std::array{1U, 2U}, stream), PAGER_ERROR_BUSY, "busy");
  EXPECT_FAILS(vbar.Close(), PAGER_ERROR_BUSY, "1 lease");
  EXPECT_EQ(pager_destroy(pager.get()), PAGER_ERROR_BUSY);
  Use(vbar, model, 3, stream);
  Read(stream, held.Address(0), model.contents[0]);
  held.Unpin();
  const pager::Lease both = vbar.Pin(std::array{1U, 2U}, stream);
  Read(stream, both.Address(2), model.contents[2]);
}

TEST_P(Contract, ALoweredBudgetTakesEffectAsLeasesEnd) {
  const TestModel model = Layers(6, 2);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 1, kSlow);
  pager::Lease lease = vbar.Pin(std::array{0U, 1U, 2U}, stream);
  pager.SetBudget(2 * page());
  // Without virtual memory, the lease keeps the whole allocation that it lies in.
  EXPECT_EQ(pager.Stats().device_bytes, path() == MemoryPath::kPlain ? model.bytes : 6 * page());
  EXPECT_FAILS(vbar.Pin(3, stream), PAGER_ERROR_BUSY, "busy");
  Read(stream, lease.Address(1), model.contents[1], kSlow);
  lease.Unpin();
  // With no further call to prompt it. The test runner's time limit catches a failure.
  while (pager.Stats().device_bytes > 2 * page()) std::this_thread::yield();
  Steps(vbar, model, stream, 2);
  EXPECT_EQ(pager.Stats().device_bytes, 2 * page());
}

TEST_P(Contract, ALoadBringsWhatStaysBeforeAnyPin) {
  const TestModel model = Layers(48, 2);
  for (const Bytes budget : {model.bytes, model.bytes / 2}) {
    pager::Pager pager(Options(budget));
    pager::Vbar vbar(pager, model.model);
    vbar.Load();
    const Bytes resident = vbar.Stats().resident_bytes;
    ASSERT_GT(resident, budget / 2);
    // The test runner's time limit catches a failure.
    while (vbar.Stats().loaded_bytes < resident) std::this_thread::yield();
    EXPECT_EQ(vbar.Stats().uploaded_bytes, resident);
    Steps(vbar, model, NewStream(), 2);
    EXPECT_LE(pager.Stats().peak_device_bytes, budget);
    if (budget == model.bytes) {
      EXPECT_EQ(vbar.Stats().uploaded_bytes, model.bytes);
    }
  }
}

TEST_P(Contract, ALoadThatHasOnlyBegunGivesWayToAnyCall) {
  const TestModel model = Layers(48, 2);
  pager::Pager pager(Options(model.bytes));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  vbar.Load();
  vbar.Unload();
  EXPECT_EQ(vbar.Stats().device_bytes, 0U);
  pager::Vbar(pager, model.model).Load();
  vbar.Load();
  pager.SetBudget(model.bytes / 4);
  Steps(vbar, model, stream);
  vbar.Load();
  Steps(vbar, model, stream);
  EXPECT_LE(pager.Stats().device_bytes, model.bytes / 4);
}

TEST_P(Contract, ChangingTheBudgetKeepsMostOfWhatIsResident) {
  const TestModel model = Layers(20, 4);
  pager::Pager pager(Options(60 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  pager.SetBudget(40 * page());
  const pager_stats before = pager.Stats();
  EXPECT_LE(before.device_bytes, 40 * page());
  Steps(vbar, model, stream);
  const Bytes reloaded = path() == MemoryPath::kPlain ? before.resident_bytes : 0;
  EXPECT_LE(pager.Stats().uploaded_bytes - before.uploaded_bytes,
            before.streamed_bytes_per_step + 2 * before.ring_bytes + reloaded);
  pager.SetBudget(model.bytes);
  Steps(vbar, model, stream, 2);
  EXPECT_EQ(pager.Stats().loaded_bytes, model.bytes);
}

TEST_P(Contract, FiftyQuantizedBlocksStayRightWhileTheBudgetKeepsChanging) {
  std::vector<Bytes> sizes;
  for (int block = 0; block < 50; ++block) sizes.insert(sizes.end(), {page() * 3 / 4, 260});
  std::string name;
  const TestModel model(sizes, [&](uint32_t id, pager_tensor& tensor, const std::string&) {
    tensor.weight_name = (name = "block" + std::to_string(id / 2)).c_str();
  });
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  std::minstd_rand random;
  for (uint32_t use = 0; use < 50 * 20; ++use) {
    if (random() % 20 == 0) pager.SetBudget((2 + random() % 40) * page());
    const uint32_t block = use % 50;
    const pager::Lease lease = vbar.Pin(block, stream);
    for (const uint32_t id : {2 * block, 2 * block + 1}) {
      Read(stream, lease.Address(id), model.contents[id], kSlow / 100);
    }
  }
}

class TwoModels {
 public:
  TwoModels(const pager_options& options, const TestModel& first, const TestModel& second)
      : pager(options), a(pager, first.model), b(pager, second.model) {}

  pager::Pager pager;
  pager::Vbar a;
  pager::Vbar b;
};

TEST_P(Contract, AnIdleModelGivesWayAndStaysWarmInWhatIsLeft) {
  const TestModel first = Layers(8, 2);
  const TestModel second = Layers(8, 2);
  TwoModels both(Options(24 * page()), first, second);
  both.a.SetPriority(5);
  void* stream = NewStream();
  Steps(both.a, first, stream, 4, kSlow / 10);
  Steps(both.b, second, stream, 4);
  EXPECT_EQ(both.b.Stats().uploaded_bytes, second.bytes);
  EXPECT_EQ(both.a.Stats().loaded_bytes, 8 * page());
  Steps(both.a, first, stream, 4);
  EXPECT_EQ(both.a.Stats().uploaded_bytes, first.bytes + 8 * page());
  EXPECT_EQ(both.pager.Stats().peak_device_bytes, 24 * page());
}

TEST_P(Contract, SwitchingBetweenModelsComesToMapNothing) {
  const TestModel first = Layers(8, 3);
  const TestModel second = Layers(8, 3);
  TwoModels both(Options(12 * page()), first, second);
  void* stream = NewStream();
  uint64_t calls = 0;
  for (int round = 0; round < 3; ++round) {
    calls = both.pager.Stats().mapping_calls;
    Steps(both.a, first, stream, 4);
    Steps(both.b, second, stream, 4);
  }
  EXPECT_EQ(both.pager.Stats().mapping_calls > calls, path() == MemoryPath::kUnaliased);
}

TEST_P(Contract, ModelsThatTakeTurnsShareByPriority) {
  const TestModel first = Layers(8, 2);
  const TestModel second = Layers(8, 2);
  TwoModels both(Options(20 * page()), first, second);
  void* stream = NewStream();
  const auto take_turns = [&] {
    for (int round = 0; round < 4; ++round) {
      Steps(both.a, first, stream);
      Steps(both.b, second, stream);
    }
  };
  take_turns();
  EXPECT_EQ(both.a.Stats().device_bytes, 10 * page());
  EXPECT_EQ(both.b.Stats().device_bytes, 10 * page());
  both.a.SetPriority(1);
  take_turns();
  const Bytes uploaded = both.a.Stats().uploaded_bytes;
  take_turns();
  EXPECT_EQ(both.a.Stats().uploaded_bytes, uploaded);
  EXPECT_EQ(both.b.Stats().device_bytes, 4 * page());
}

TEST_P(Contract, AmongIdleModelsTheLowestPriorityGivesWayFirst) {
  const TestModel model = Layers(4, 1);
  TwoModels both(Options(8 * page()), model, model);
  pager::Vbar newcomer(both.pager, model.model);
  both.a.SetPriority(1);
  void* stream = NewStream();
  for (pager::Vbar* vbar : {&both.a, &both.b, &newcomer}) Steps(*vbar, model, stream, 2);
  EXPECT_EQ(both.a.Stats().loaded_bytes, model.bytes);
  EXPECT_EQ(both.b.Stats().loaded_bytes, 0U);
}

TEST_P(Contract, ANewBudgetKeepsWhatIsResident) {
  const TestModel model = Layers(128, 3);
  pager::Pager pager(Options(256 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  for (const Bytes pages : {288, 256, 224}) {
    const pager_stats before = vbar.Stats();
    pager.SetBudget(pages * page());
    Steps(vbar, model, stream, 2);
    const pager_stats after = vbar.Stats();
    const Bytes loaded =
        Less(after.uploaded_bytes - before.uploaded_bytes, 2 * after.streamed_bytes_per_step);
    const Bytes gained = Less(after.resident_bytes, before.resident_bytes);
    EXPECT_LE(loaded, gained + after.resident_bytes / 6) << pages;
  }
}

TEST_P(Contract, ModelsWithDifferentPageSizesShareOneBudget) {
  const TestModel large = Layers(16, 16);
  const TestModel small = Layers(16, 3);
  TwoModels both(Options(128 * page()), large, small);
  void* stream = NewStream();
  for (int round = 0; round < 2; ++round) {
    Steps(both.a, large, stream, 4, kSlow / 10);
    Steps(both.b, small, stream, 4, kSlow / 10);
    EXPECT_EQ(both.b.Stats().loaded_bytes, small.bytes);
  }
  EXPECT_EQ(both.pager.Stats().peak_device_bytes, 128 * page());
}

TEST_P(Contract, UnloadAndCloseWaitForKernelsAndGiveEverythingBack) {
  const TestModel model = Layers(4, 2);
  pager::Pager pager(Options(6 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 1, kSlow);
  vbar.Unload();
  EXPECT_EQ(pager.Stats().device_bytes, 0U);
  Steps(vbar, model, stream, 1, kSlow);
  vbar.Close();
  EXPECT_EQ(pager.Stats().device_bytes, 0U);
  EXPECT_EQ(pager.Stats().pinned_host_bytes, 0U);
}

TEST_P(Contract, ADenoiserHasTheWholeBudgetFromTheStartOfItsSecondRun) {
  const std::array<TestModel, 3> models{Layers(8, 2), Layers(8, 2), Layers(8, 2)};
  pager::Pager pager(Options(models[1].bytes));
  pager::Vbar encoder(pager, models[0].model);
  pager::Vbar denoiser(pager, models[1].model);
  pager::Vbar decoder(pager, models[2].model);
  void* stream = NewStream();
  for (uint64_t run = 1; run <= 2; ++run) {
    Steps(encoder, models[0], stream);
    Steps(denoiser, models[1], stream, 6);
    Steps(decoder, models[2], stream);
    EXPECT_EQ(denoiser.Stats().uploaded_bytes, run * models[1].bytes);
  }
}

}  // namespace
}  // namespace libpager::test
