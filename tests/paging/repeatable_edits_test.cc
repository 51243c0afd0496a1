// Edits that the caller applies again whenever their tensors are loaded.
#include "tests/paging/keeping.h"
#include "tools/pagerctl/random.h"

namespace libpager::test {
namespace {

// Each weight has three tensors, whose ends lie inside pages.
TestModel InThrees(Bytes page) {
  return TestModel(std::vector(24, page * 3 / 4 + 100),
                   [name = std::string()](uint32_t id, pager_tensor& tensor, const auto&) mutable {
                     tensor.weight_name = (name = Format("layer{}", id / 3)).c_str();
                   });
}

TEST_P(Contract, ARepeatableEditOfAResidentWeightRunsOnceAndTakesNoRam) {
  TestModel model = Layers(6, 2);
  pager::Pager pager(Options(2 * model.bytes));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream);
  const Reversal& edit = Reverse(vbar, model, {2});
  Steps(vbar, model, stream, 3);
  EXPECT_EQ(edit.calls, 1);
  EXPECT_EQ(vbar.Stats().overlay_bytes, 0U);

  vbar.Unload();
  Read(stream, vbar.Pin(2, stream).Address(2), model.contents[2]);
  EXPECT_EQ(edit.calls, 2);
  vbar.Revert();
  std::ranges::reverse(model.contents[2]);
  Steps(vbar, model, stream);
  EXPECT_EQ(edit.calls, 2);
}

TEST_P(Contract, RepeatableEditsAreWholeWhateverIsEvictedOrPinned) {
  TestModel model = InThrees(page());
  pager::Pager pager(Options(10 * page()));
  pager::Vbar vbar(pager, model.model);
  for (uint32_t id = 0; id < model.size(); id += 3) Reverse(vbar, model, {id + 2, id});
  const std::array streams{NewStream(), NewStream()};
  Random random(1);
  for (uint32_t use = 0; use < 80; ++use) {
    void* stream = streams[Below(random, 2)];
    const auto id = static_cast<uint32_t>(use < 24 ? use * 3 % 24 : Below(random, 24));
    if (use < 24 || OneIn(random, 2)) {
      const pager::Lease lease = vbar.Pin(id / 3, stream);
      for (uint32_t one = id / 3 * 3; one < id / 3 * 3 + 3; ++one)
        Read(stream, lease.Address(one), model.contents[one]);
      continue;
    }
    const pager_range range{id, Below(random, model.contents[id].size() - 64), 64};
    const pager::Lease lease = vbar.PinRanges({&range, 1}, stream);
    Read(stream, lease.Address<char>(id) + range.offset,
         model.contents[id].substr(range.offset, 64));
  }
  pager.get()->pager.CheckInvariants();
}

TEST_P(Contract, AnotherStreamReadsBehindARepeatableEdit) {
  TestModel model = Layers(2, 1);
  pager::Pager pager(Options(2 * model.bytes));
  pager::Vbar vbar(pager, model.model);
  Reverse(vbar, model, {0});
  void* first = NewStream();
  void* second = NewStream();
  const auto held = Hold(first);
  const pager::Lease lease = vbar.Pin(0, first);
  Use(vbar, model, 0, second);
}

TEST_P(Contract, ARepeatableEditThatFailsStartsFromItsSourceNextTime) {
  TestModel model = Layers(3, 2);
  pager::Pager pager(Options(2 * model.bytes));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Reversal& edit = Reverse(vbar, model, {1});
  edit.then = [&] {
    EXPECT_FAILS(vbar.Pin(1, stream), PAGER_ERROR_BUSY, "another pin is applying its edit");
    Use(vbar, model, 0, stream);
    return edit.calls > 1;
  };
  EXPECT_FAILS(vbar.Pin(1, stream), PAGER_ERROR_IO, "the edit of 'w1' failed");
  EXPECT_EQ(vbar.Stats().leases, 0U);
  Steps(vbar, model, NewStream(), 2);
  EXPECT_EQ(edit.calls, 2);
}

TEST_P(Contract, AWriteOrAPartialRevertMakesARepeatableEditPermanent) {
  TestModel model = InThrees(page());
  pager::Pager pager(Options(10 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const Reversal& written = Reverse(vbar, model, {0, 1});
  const Reversal& reverted = Reverse(vbar, model, {3, 4});
  {
    const pager_range range{1, 10, 3};
    const pager::Lease lease = vbar.PinRanges({&range, 1}, stream, PAGER_PIN_WRITE);
    Write(stream, lease.Address<char>(1) + 10, "new");
    model.contents[1].replace(10, 3, "new");
  }
  vbar.Revert(std::array{3U});
  std::ranges::reverse(model.contents[3]);
  vbar.Unload();
  for (uint32_t id = 0; id < 6; ++id)
    Read(stream, vbar.Pin(id / 3, stream).Address(id), model.contents[id]);
  EXPECT_EQ(written.calls, 1);
  EXPECT_EQ(reverted.calls, 1);

  std::ranges::reverse(model.contents[0]);
  Reverse(vbar, model, {0});  // In place of what was written.
  Read(stream, vbar.Pin(0, stream).Address(0), model.contents[0]);
}

TEST_P(Contract, ARepeatableEditRefusesBadInput) {
  const TestModel model = InThrees(page());
  pager::Pager pager(Options(10 * page()));
  pager::Vbar vbar(pager, model.model);
  const auto set = [&](const std::vector<uint32_t>& tensors) {
    vbar.SetEdit(tensors, [](void*, void* const*, void*) { return 0; });
  };
  EXPECT_FAILS(set({}), PAGER_ERROR_INVALID_ARGUMENT, "needs a tensor");
  EXPECT_FAILS(set({0, 3}), PAGER_ERROR_INVALID_ARGUMENT, "of another weight");
  EXPECT_FAILS(set({1, 1}), PAGER_ERROR_INVALID_ARGUMENT, "named twice");
  EXPECT_FAILS(set({24}), PAGER_ERROR_INVALID_ARGUMENT, "24");
  EXPECT_FAILS(vbar.SetEdit(std::array{0U}, nullptr), PAGER_ERROR_INVALID_ARGUMENT, "NULL");
  const pager::Lease lease = vbar.Pin(5, NewStream());
  EXPECT_FAILS(set({0}), PAGER_ERROR_BUSY, "lease");
}

class Repeated : public Keeping {
 protected:
  // Edits every weight, and returns how many edits a steady step then applies.
  int EditsInAStep(Bytes host_budget) {
    PackableModel model(page());
    pager_options options = Options(70 * unit());
    options.host_budget = host_budget;
    pager::Pager pager(options);
    pager::Vbar vbar(pager, model.model);
    int calls = 0;
    for (uint32_t id = 0; id < model.size(); ++id)
      Reverse(vbar, model, {id}).then = [&] { return ++calls > 0; };
    SteadyStep(vbar, model);
    calls = 0;
    step_ = Step(vbar, model);
    overflow_ = model.bytes - options.budget;
    EXPECT_EQ(step_.overlay_bytes, 0U);
    EXPECT_LE(pager.Stats().peak_host_bytes, pager.Stats().host_budget_bytes);
    return calls;
  }

  pager_stats step_{};
  Bytes overflow_ = 0;
};
INSTANTIATE_TEST_SUITE_P(On, Repeated, ::testing::ValuesIn(SettingsThatKeep()),
                         ::testing::PrintToStringParamName());

TEST_P(Repeated, WithRoomOnlyTheResultsThatStreamAreKeptAndTheyPack) {
  const ScopedVariable always("PAGER_PACKING", "always");
  EXPECT_EQ(EditsInAStep(0), 0);
  EXPECT_LT(step_.uploaded_bytes, overflow_ / 2);
}

TEST_P(Repeated, ResultsPackWithNoTimedStepAndAreNeverKeptRawFirst) {
  const ScopedVariable unregistered("PAGER_REGISTRATION", "0");
  PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));
  pager::Vbar vbar(pager, model.model);
  const std::vector<std::string> originals = model.contents;
  for (int lora = 0; lora < 2; ++lora) {
    for (uint32_t id = 0; id < model.size(); ++id) Reverse(vbar, model, {id});
    pager_stats step{};
    for (int steps = 0; steps < 7 && step.decoded_bytes == 0; ++steps) {
      AwaitKeeper(vbar);
      step = Step(vbar, model);
      EXPECT_LT(step.pinned_host_bytes, (model.bytes - step.budget_bytes) / 2) << steps;
    }
    EXPECT_GT(step.decoded_bytes, 0U);
    vbar.Revert();
    model.contents = originals;
  }
}

TEST_P(Repeated, AnotherEditKeepsThePlanAndItsMappings) {
  const ScopedVariable always("PAGER_PACKING", "always");
  if (path() == MemoryPath::kPlain) GTEST_SKIP() << "nothing is mapped there";
  PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));
  pager::Vbar vbar(pager, model.model);
  const std::vector<std::string> originals = model.contents;
  int calls = 0;
  const auto edit_all = [&] {
    vbar.Revert();
    model.contents = originals;
    for (uint32_t id = 0; id < model.size(); ++id)
      Reverse(vbar, model, {id}).then = [&] { return ++calls > 0; };
    calls = 0;
    return SteadyStep(vbar, model);
  };
  SteadyStep(vbar, model);
  const pager_stats first = edit_all();
  const int first_calls = calls;  // Its pages get larger packed slots, behind the same ring.
  const pager_stats second = edit_all();
  EXPECT_LT(second.mapping_calls - first.mapping_calls, 10U);  // A new plan takes over 100.
  EXPECT_EQ(second.uploaded_bytes, first.uploaded_bytes);
  EXPECT_LE(calls, 3 * model.size());
  EXPECT_LE(first_calls, 3 * model.size());
}

TEST_P(Repeated, WithNothingToPinResultsGoBackToRaw) {
  const ScopedVariable unpinned("PAGER_PINNING_BUDGET", "0");
  PackableModel model(page());
  pager::Pager pager(Options(70 * unit()));
  pager::Vbar vbar(pager, model.model);
  pager.SetBudget(40 * unit());
  for (uint32_t id = 0; id < model.size(); ++id) Reverse(vbar, model, {id});
  const Bytes raw = Step(vbar, model).streamed_bytes_per_step;
  int wasteful_steps = 0;
  for (int steps = 0; steps < 20; ++steps) {
    AwaitKeeper(vbar);
    const pager_stats step = Step(vbar, model);
    wasteful_steps += step.packed_bytes > 0 && step.uploaded_bytes > raw ? 1 : 0;
  }
  EXPECT_LE(wasteful_steps, 5);
}

TEST_P(Repeated, WithNoRoomAStepEditsLittleMoreThanWhatMustStream) {
  const ScopedVariable off("PAGER_PACKING", "off");
  const int edits = EditsInAStep(16 * unit());
  EXPECT_GT(edits, 0);
  EXPECT_LT(edits, 45);  // Of 60 weights, 32 of which are the overflow.
  EXPECT_LT(step_.uploaded_bytes, overflow_ * 3 / 2);  // Neighbours share the pages at their ends.
}

}  // namespace
}  // namespace libpager::test
