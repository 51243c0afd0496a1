// The expert cache's contract.
#include "tests/paging/experts.h"

#include <fstream>

namespace libpager::test {
namespace {

constexpr Bytes kSomeExperts = 40;
constexpr char kPackable = 3;

class Experts : public WithExperts<Contract> {
 protected:
  // Whether kernels can serve its layers.
  bool is_cached() const { return pins_ram() && GetParam().label != "no_kernels"; }
};
INSTANTIATE_TEST_SUITE_P(On, Experts, ::testing::ValuesIn(SettingsUnderTest()),
                         ::testing::PrintToStringParamName());

TEST_P(Experts, EachIdFindsItsExpertOnAnyStreamWithinTheBudget) {
  Open(kSomeExperts);
  const std::vector<void*> streams{stream_, NewStream(), NewStream()};
  for (int token = 0; token < 8; ++token) {
    Route();
    Queue(streams);
    Check(streams);
  }
  EXPECT_LE(pager_->Stats().peak_device_bytes, Room(kSomeExperts));
  const pager_experts_stats stats = experts_->Stats();
  EXPECT_EQ(stats.cached_layers, is_cached() ? Mixture::kLayers : 0);
  EXPECT_EQ(stats.lookups, 8 * stats.cached_layers * Mixture::kRouted);
  EXPECT_GE(stats.missed_bytes, stats.misses * model_->part_bytes);
}

TEST_P(Experts, WhatFitsIsMissedOnceAndNoPinWaits) {
  if (!is_cached()) GTEST_SKIP() << "the host fetches its experts";
  for (const auto& [room, among] : {std::pair(kSomeExperts, 5U), std::pair(Bytes{200}, 16U)}) {
    Open(room);
    Tokens(4, among);
    const uint64_t waits = pager_->Stats().host_waits;
    const uint64_t before = experts_->Stats().misses;
    Tokens(20, among);
    EXPECT_LE(experts_->Stats().misses - before, among * Mixture::kLayers);
    EXPECT_EQ(pager_->Stats().host_waits, waits);
    EXPECT_GE(experts_->Stats().cached_slots, among * Mixture::kLayers);
  }
}

TEST_P(Experts, APromptOfWideIdsWithRepeatsLeavesTheHotExpertsOfOtherLayers) {
  Open(52);
  Tokens(6, Mixture::kRouted);
  RoutedLayer<int64_t> prompt(*link_, *model_, 1, 600);
  std::vector<int64_t> ids(600);
  for (size_t index = 0; index < ids.size(); ++index)
    ids[index] = static_cast<int64_t>(index * 7 % Mixture::kExperts);
  prompt.Route(ids);
  prompt.Queue(*experts_, stream_);
  Finish(stream_);
  prompt.Check();
  Tokens(6, Mixture::kRouted);
  const uint64_t misses = experts_->Stats().misses;
  prompt.Queue(*experts_, stream_);
  Tokens(1, Mixture::kRouted);
  prompt.Check();
  EXPECT_EQ(experts_->Stats().misses, misses);
}

TEST_P(Experts, StacksHaveEachRoutedExpertAtItsIdBesideOtherPins) {
  for (const Bytes room : {56, 200}) {
    has_one_bank_ = !has_one_bank_;
    Open(room);
    for (int turn = 0; turn < 4; ++turn) {
      as_stacks_ = turn % 2 == 0;
      Tokens(2);
      if (turn < 2) Prompt();
    }
    EXPECT_LE(pager_->Stats().peak_device_bytes, Room(room));
  }
}

TEST_P(Experts, APromptTakesWhatIsCachedAndEvictsOnlyItsStacks) {
  if (!is_cached()) GTEST_SKIP() << "the host fetches its experts";
  Open(60);
  Prompt();
  const pager_experts_stats first = experts_->Stats();
  EXPECT_EQ(first.lookups + first.misses + first.missed_bytes, 0U);
  Tokens(12);
  Prompt();  // Now the cache is full.
  const Bytes before = experts_->Stats().prompt_bytes;
  Prompt();
  const auto experts_in = [&](Bytes bytes) { return bytes / (model_->part_bytes + 1000); };
  EXPECT_EQ(experts_in(first.prompt_bytes), Mixture::kLayers * (Mixture::kExperts - 1));
  EXPECT_LE(experts_in(experts_->Stats().prompt_bytes - before),
            (uint64_t{Mixture::kLayers} + 2) * Mixture::kExperts - first.cached_slots);

  Open(200);
  Prompt();
  Prompt();
  EXPECT_EQ(experts_->Stats().prompt_bytes, first.prompt_bytes) << "what fits crosses once";
}

TEST_P(Experts, ALayerThatWasCopiedAheadIsNotTrustedAfterAnythingElse) {
  Open(60);
  const std::vector<std::function<void()>> interruptions{
      [&] { Tokens(3); }, [&] { vbar_->Unload(); }, [&] { pager_->SetBudget(Room(56)); },
      [&] {
        pager_->SetBudget(Room(72));
        Reverse(*vbar_, *model_, {Mixture::Stack(3)});
      }};
  for (const auto& interrupt : interruptions) {
    QueuePrompt(0, 3);
    interrupt();
    QueuePrompt(3);
    CheckPrompt();
  }
}

TEST_P(Experts, AnIdOutOfRangeReadsZerosAndFailsOneLaterCall) {
  Open(kSomeExperts);
  Tokens(2);
  for (const int32_t id : {-1, 16, INT32_MAX}) {
    layers_[2].Route({5, id, 5});
    layers_[2].Queue(*experts_, stream_);
    Finish(stream_);
    layers_[2].Check();
    if (id < 0) {
      EXPECT_FAILS(experts_->Check(), PAGER_ERROR_INVALID_ARGUMENT, "layer 2 had an id");
    } else {
      EXPECT_FAILS(layers_[0].Queue(*experts_, stream_), PAGER_ERROR_INVALID_ARGUMENT, "0 to 15");
      Finish(stream_);
    }
    Tokens(1);
  }
}

TEST_P(Experts, ItFollowsTheBudgetAndGivesWayWhileIdle) {
  Open(60);
  Tokens(3);
  const Bytes large = experts_->Stats().bank_bytes;
  const Bytes low = std::max(Room(32), pager_->Stats().minimum_budget_bytes);
  pager_->SetBudget(low);
  EXPECT_LE(pager_->Stats().device_bytes, low);
  Tokens(3);
  EXPECT_LE(experts_->Stats().bank_bytes, is_cached() ? large * 2 / 3 : large);
  pager_->SetBudget(Room(60));
  Tokens(3);
  EXPECT_EQ(experts_->Stats().bank_bytes, large);

  vbar_->Unload();
  EXPECT_EQ(experts_->Stats().bank_bytes, 0U);
  Tokens(2);
  const TestModel other = Layers(Room(60) / page(), 1);
  pager::Vbar second(*pager_, other.model);
  Steps(second, other, stream_, 2);
  EXPECT_EQ(experts_->Stats().bank_bytes, 0U);
  Tokens(2);
  EXPECT_LE(pager_->Stats().peak_device_bytes, Room(60));
}

TEST_P(Experts, ItTakesLessWhileOtherLeasesAreInItsWay) {
  Open(60);
  {
    const pager::Lease wide = vbar_->Pin(Mixture::Stack(0), stream_);
    Tokens(2);
  }
  const uint64_t cramped = experts_->Stats().cached_slots;
  Tokens(2);
  EXPECT_EQ(experts_->Stats().cached_slots > cramped, is_cached());
}

TEST_P(Experts, AnAllocationThatDividesTheBudgetFailsNoPin) {
  for (const Bytes experts : {1, 8}) {
    Open(44);
    void* const allocated = pager_->Allocate(Room(experts), stream_);
    pager_->SetBudget(Room(70));
    Tokens(2);
    pager_->Free(allocated, stream_);
  }
}

TEST_P(Experts, AnEditedLayerIsFetchedByTheHostUntilItIsReverted) {
  Open(52);
  Tokens(3);
  const std::vector<std::string> originals = model_->contents;
  const uint32_t written = Mixture::Stack(1);
  std::ranges::reverse(model_->contents[written]);
  {
    const pager::Lease lease = vbar_->Pin(written, stream_, PAGER_PIN_WRITE);
    Write(stream_, lease.Address<char>(written), model_->contents[written]);
    EXPECT_FAILS(layers_[0].Queue(*experts_, stream_), PAGER_ERROR_BUSY, "write lease");
    Finish(stream_);
  }
  Reverse(*vbar_, *model_, {Mixture::Stack(3) + 1});
  Tokens(3, 4);
  EXPECT_EQ(experts_->Stats().cached_layers, is_cached() ? 2U : 0U);
  vbar_->Revert();
  model_->contents = originals;
  Tokens(3, 4);
  EXPECT_EQ(experts_->Stats().cached_layers, is_cached() ? 4U : 0U);
}

TEST_P(Experts, ThoseThatPackCrossPacked) {
  if (!is_cached()) GTEST_SKIP() << "the host fetches its experts";
  for (const char mask : {kPackable, '\xff'}) {
    Open(kSomeExperts, mask);
    Tokens(2);  // It changes their sources meanwhile.
    experts_->get()->cache.sources().AwaitPacking();
    Tokens(4);
    const pager_experts_stats stats = experts_->Stats();
    EXPECT_EQ(stats.packed_layers, mask == kPackable ? Mixture::kLayers : 0);
    EXPECT_LT(stats.copy_bytes, model_->bytes / (mask == kPackable ? 2 : 1));
  }
}

TEST_P(Experts, WithNoRegistrationThoseLayersAreCachedThatRamCanPin) {
  if (!is_cached()) GTEST_SKIP() << "the host fetches its experts";
  const ScopedVariable unregistered("PAGER_REGISTRATION", "0");
  const Bytes bytes = Mixture(page()).bytes;
  Open(52, '\xff', bytes * 3 / 2);
  Tokens(3);
  EXPECT_EQ(experts_->Stats().cached_layers, Mixture::kLayers) << "RAM holds the model once";
  EXPECT_LE(pager_->Stats().peak_host_bytes, bytes * 3 / 2);

  const ScopedVariable half("PAGER_PINNING_BUDGET", std::to_string(bytes / 2));
  Open(52);
  Tokens(3);
  EXPECT_EQ(experts_->Stats().cached_layers, Mixture::kLayers / 2);
}

TEST_P(Experts, TheirCopiesInRamLeaveRoomToEditEveryLayer) {
  if (!is_cached()) GTEST_SKIP() << "the host fetches its experts";
  const ScopedVariable unregistered("PAGER_REGISTRATION", "0");
  Open(52, '\xff', Mixture(page()).bytes * 3 / 4);
  Tokens(2);
  ASSERT_GT(experts_->Stats().copy_bytes, 0U);
  for (uint32_t layer = 0; layer < Mixture::kLayers; ++layer) {
    const uint32_t id = Mixture::Stack(layer);
    std::ranges::reverse(model_->contents[id]);
    const pager::Lease lease = vbar_->Pin(id, stream_, PAGER_PIN_WRITE);
    Write(stream_, lease.Address<char>(id), model_->contents[id]);
  }
  Tokens(2);
}

TEST_P(Experts, WithNoKernelsOrLittleRamTheHostFetchesThem) {
  Open(52, '\xff', Mixture(page()).bytes / 4);
  Tokens(3);
  EXPECT_LT(experts_->Stats().cached_layers, 2U);
  const ScopedVariable none("PAGER_KERNELS", "0");
  Open(52);
  Tokens(3);
  EXPECT_EQ(experts_->Stats().cached_layers, 0U);
}

TEST_P(Experts, AGuessSavesOneMissOfALayerAndAWrongOneChangesNoByte) {
  const auto run = [&](Guesses guesses, bool as_stacks) {
    std::tie(guesses_, as_stacks_) = std::pair(guesses, as_stacks);
    Open(as_stacks ? 60 : kSomeExperts);
    const std::vector<void*> streams{stream_, NewStream()};
    Tokens(1);
    const pager_experts_stats first = experts_->Stats();
    for (int token = 0; token < 6; ++token) {
      Route();
      layers_[0].Route({token, token % 2 == 0 ? 15 : 14, 13});
      Queue(streams);
      Check(streams);
    }
    return first;
  };
  for (const bool as_stacks : {false, true}) {
    run(Guesses::kWrong, as_stacks);
    const pager_experts_stats right = run(Guesses::kRight, as_stacks);
    const uint64_t guessed = is_cached() ? Mixture::kLayers - 1 : 0;
    EXPECT_EQ(right.misses, right.lookups - guessed);
    EXPECT_EQ(right.guessed_bytes / model_->part_bytes, guessed);
  }
}

TEST_P(Experts, AGuessNeedsItsOwnLeaseAndMayHaveAnyIds) {
  Open(kSomeExperts);
  const Address numbers = device().Allocate(page());
  auto* const ids = reinterpret_cast<int32_t*>(numbers);
  Write(stream_, reinterpret_cast<char*>(ids), std::string(4, '\0') + std::string(4, '\x7f'));
  pager::Lease lease = vbar_->Pin(Mixture::Dense(0), stream_);
  EXPECT_FAILS(experts_->Guess(lease, 1, ids, 2), PAGER_ERROR_INVALID_ARGUMENT, "needs the lease");
  lease.Unpin();
  lease = experts_->Pin(0, ids, ids + 2, 1, stream_);
  EXPECT_FAILS(experts_->Guess(lease, 9, ids, 2), PAGER_ERROR_INVALID_ARGUMENT, "no layer 9");
  experts_->Guess(lease, 1, ids + 1, 1);
  EXPECT_FAILS(experts_->Guess(lease, 1, ids, 2), PAGER_ERROR_INVALID_ARGUMENT,
               "one guess already");
  lease.Unpin();
  Tokens(2);
  device().Free(numbers, page());
}

TEST_P(Experts, AGraphRoutesAnewInEachLaunchAlsoAfterAnEviction) {
  if (on_host() || device().info().name.starts_with("hip")) GTEST_SKIP() << "it has no graphs here";
  Open(kSomeExperts);
  Tokens(3);
  guesses_ = Guesses::kRight;
  pager::Graph scope(*vbar_);
  const auto token = [&] {
    for (uint32_t layer = 0; layer < Mixture::kLayers; ++layer) {
      vbar_->Pin(Mixture::Dense(layer), stream_).Unpin();
      QueueLayer(layer, stream_);
    }
  };
  if (!is_cached()) {
    const EngineGraph refused(
        stream_, [&] { EXPECT_FAILS(token(), PAGER_ERROR_UNSUPPORTED, "cannot hold layer 0"); });
    return;
  }
  const EngineGraph graph(stream_, token);
  scope.EndCapture();
  const auto launch = [&](void* stream) {
    const pager::Lease lease = scope.Pin(stream);
    graph.Launch(stream);
  };
  const auto replay = [&](void* stream) {
    Route();
    launch(stream);
    Check({stream});
  };
  for (int again = 0; again < 3; ++again) {
    replay(NewStream());
    Tokens(1);
  }
  if (path() != MemoryPath::kPlain) vbar_->Unload();
  replay(stream_);
  layers_[1].Route({1, 99, 2});
  launch(stream_);
  Check({stream_});
  EXPECT_FAILS(launch(stream_), PAGER_ERROR_INVALID_ARGUMENT, "layer 1 had an id");
  EXPECT_EQ(pager_experts_close(experts_->get()), PAGER_ERROR_BUSY);
}

TEST_P(Experts, AGraphMayEndWithAGuess) {
  if (!is_cached() || device().info().name.starts_with("hip"))
    GTEST_SKIP() << "it has no graphs here";
  Open(kSomeExperts);
  Tokens(3);
  guesses_ = Guesses::kRight;
  pager::Graph scope(*vbar_);
  const EngineGraph graph(stream_, [&] {
    for (const uint32_t layer : {0, 1}) QueueLayer(layer, stream_);
  });
  scope.EndCapture();
  for (int token = 0; token < 3; ++token) {
    Route();
    {
      const pager::Lease lease = scope.Pin(stream_);
      graph.Launch(stream_);
    }
    for (const uint32_t layer : {2, 3}) layers_[layer].Queue(*experts_, stream_);
    Check({stream_});
  }
  EXPECT_GT(experts_->Stats().guessed_bytes, 0U);
}

TEST_P(Experts, AGraphOfStacksMayRunInTheMiddleOfAPrompt) {
  if (!is_cached() || device().info().name.starts_with("hip"))
    GTEST_SKIP() << "it has no graphs here";
  Open(60);
  as_stacks_ = true;
  Tokens(3);
  pager::Graph scope(*vbar_);
  const EngineGraph graph(stream_, [&] {
    for (RoutedLayer<>& layer : layers_) layer.Queue(*experts_, stream_, /*as_stacks=*/true);
  });
  scope.EndCapture();
  QueuePrompt(0, 2);
  Route();
  {
    const pager::Lease lease = scope.Pin(stream_);
    graph.Launch(stream_);
  }
  QueuePrompt(2);
  CheckPrompt();
  Check({stream_});
}

TEST_P(Experts, TensorsThatWereNotDeclaredRoutedLeaveThePlan) {
  Open(kSomeExperts);
  const TestModel plain([&] {
    std::vector<Bytes> sizes;
    for (const std::string& content : model_->contents) sizes.push_back(content.size());
    return sizes;
  }());
  experts_.reset();
  experts_.emplace(vbar_.emplace(*pager_, plain.model), model_->Options());
  model_->contents = plain.contents;
  Tokens(3);
  EXPECT_LT(vbar_->Stats().resident_bytes + vbar_->Stats().ring_bytes, Room(12));
  Close();
}

TEST_P(Experts, AChangedFileFailsTheNextPin) {
  Open(kSomeExperts);
  Tokens(2);
  if (!(std::fstream(model_->path, std::ios::in | std::ios::out) << "changed"))
    GTEST_SKIP() << "this system refuses the writer";
  EXPECT_FAILS(layers_[0].Queue(*experts_, stream_), PAGER_ERROR_FILE_CHANGED, "");
  Finish(stream_);  // The ids were queued.
}

TEST_P(Experts, TheSmallestBudgetHoldsATokenFromTheStart) {
  Open(kSomeExperts);
  if (!is_cached()) Tokens(1);  // That the host must fetch them shows only then.
  const Bytes least = pager_->Stats().minimum_budget_bytes;
  EXPECT_FAILS(pager_->SetBudget(least - 1), PAGER_ERROR_BUDGET_TOO_SMALL, "the experts of");
  pager_->SetBudget(least);
  Tokens(2);

  experts_.reset();
  pager_->SetBudget(pager_->Stats().minimum_budget_bytes);
  EXPECT_FAILS(pager::Experts(*vbar_, model_->Options()), PAGER_ERROR_BUDGET_TOO_SMALL,
               "experts at once");
  pager_->SetBudget(least);
  experts_.emplace(*vbar_, model_->Options());
  Tokens(2);
}

TEST_P(Experts, BadInputIsRefused) {
  Open(24);
  EXPECT_FAILS(pager::Experts(*vbar_, model_->Options()), PAGER_ERROR_BUSY, "already");
  EXPECT_EQ(pager_vbar_close(vbar_->get()), PAGER_ERROR_BUSY);
  auto* const numbers = static_cast<int32_t*>(pager_->Allocate(4096, stream_));
  Write(stream_, numbers, std::string(4096, '\0'));
  const auto pin = [&](uint32_t layer, size_t count) {
    return experts_->Pin(layer, numbers, numbers, count, stream_);
  };
  EXPECT_FAILS(pin(4, 1), PAGER_ERROR_INVALID_ARGUMENT, "no layer 4");
  EXPECT_FAILS(pin(0, 0), PAGER_ERROR_INVALID_ARGUMENT, "not 0");
  EXPECT_FAILS(pin(0, 100), PAGER_ERROR_BUDGET_TOO_SMALL, "16 experts at once");
  EXPECT_FAILS(experts_->Pin(0, numbers, nullptr, 1, stream_), PAGER_ERROR_INVALID_ARGUMENT,
               "NULL");
  EXPECT_FAILS(experts_->Pin(0, numbers, numbers, 1, PAGER_NO_STREAM), PAGER_ERROR_INVALID_ARGUMENT,
               "stream");
  EXPECT_FAILS(vbar_->Pin(0, stream_).Bank(0), PAGER_ERROR_INVALID_ARGUMENT, "has banks");
  pager_->SetBudget(Room(kSomeExperts));
  {
    const pager::Lease lease = pin(0, 1);
    EXPECT_FAILS(lease.Bank(2), PAGER_ERROR_INVALID_ARGUMENT, "no bank 2");
    EXPECT_FAILS(pin(1, 1), PAGER_ERROR_BUSY, "one lease at a time");
    EXPECT_EQ(pager_experts_close(experts_->get()), PAGER_ERROR_BUSY);
    EXPECT_FAILS(vbar_->Pin(Mixture::Stack(0), stream_, PAGER_PIN_WRITE), PAGER_ERROR_BUSY,
                 "expert cache has a lease");
  }
  pager_->Free(numbers, stream_);

  experts_.reset();
  const auto refuses = [&](const auto& spoil, const char* text) {
    std::vector<pager_range> ranges = model_->ranges;
    pager_experts_options options = model_->Options();
    options.ranges = ranges.data();
    spoil(options, ranges[5]);
    EXPECT_FAILS(pager::Experts(*vbar_, options), PAGER_ERROR_INVALID_ARGUMENT, text);
  };
  static constexpr std::array<uint64_t, 2> kNarrow{8, 8};
  refuses([](auto& options, auto&) { options.expert_count = 1025; }, "from 1 to 1024");
  refuses([](auto& options, auto&) { options.routed_count = 0; }, "routed_count");
  refuses([](auto& options, auto&) { options.ranges = nullptr; }, "NULL");
  refuses([](auto& options, auto&) { options.strides = kNarrow.data(); }, "stride of 8");
  static constexpr std::array<uint32_t, 2> kGap{0, 2};
  refuses([](auto& options, auto&) { options.banks = kGap.data(); }, "part 1 has 2");
  refuses([](auto&, auto& range) { range.tensor = 999; }, "no tensor 999");
  refuses([](auto&, auto& range) { range.offset = ~0ULL; }, "do not lie in");
  refuses([](auto&, auto& range) { --range.bytes; }, "999 in expert 2");
}

}  // namespace
}  // namespace libpager::test
