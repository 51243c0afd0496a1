// The expert cache under held streams and driver faults.
#include "tests/paging/experts.h"
#include "tests/sim/sim.h"
#include "tests/support/held_work.h"

namespace libpager::test {
namespace {

using ExpertOrder = WithExperts<Simulated>;

TEST_F(ExpertOrder, NoPinWaitsForAStreamThatIsHeldAndNoSlotIsReusedUnderIt) {
  Open(26);
  Tokens(3);
  const std::vector<void*> streams{stream_, NewStream()};
  for (int token = 0; token < 3; ++token) {
    Route();
    std::shared_ptr<void> hold = Hold(stream_);
    Queue(streams);
    hold = nullptr;
    Check(streams);
  }
}

// The cache is so small that the leased experts are the only ones left to evict.
TEST_F(ExpertOrder, AGuessWaitsForNothingAndSparesWhatIsLeased) {
  for (const Bytes experts : {21, 26}) {
    Open(experts);
    Tokens(3);
    guesses_ = Guesses::kRight;
    Route();
    std::shared_ptr<void> hold = Hold(stream_);
    Queue({stream_});
    hold = nullptr;
    Check({stream_});
  }
  EXPECT_GT(experts_->Stats().guessed_bytes, 0U);
}

TEST_F(ExpertOrder, APromptsNextLayerIsCopiedAheadWithNoWait) {
  Open(60);
  Prompt();
  const uint64_t copies = sim::Calls("cuMemcpyHtoDAsync");
  std::shared_ptr<void> hold = Hold(stream_);
  QueuePrompt();
  EXPECT_GT(sim::Calls("cuMemcpyHtoDAsync") - copies, 2 * Mixture::kExperts);
  hold = nullptr;
  CheckPrompt();
}

TEST_F(ExpertOrder, AfterEachFailedCallInAPromptTheNextIsRight) {
  Open(60);
  Prompt();
  const Address numbers = device().Allocate(page());
  std::array<int32_t, size_t{32} * Mixture::kExperts> ids{};
  for (size_t index = 0; index < ids.size(); ++index)
    ids[index] = static_cast<int32_t>(index % Mixture::kExperts);
  ASSERT_TRUE(sim::Poke(numbers, ids.data(), sizeof ids));
  for (const char* name :
       {"cuLaunchKernel", "cuMemcpyHtoDAsync", "cuEventRecord", "cuStreamWaitEvent"}) {
    for (uint64_t nth = 1; !HasFailure(); nth += 1 + nth / 4) {
      SCOPED_TRACE(Format("call {} of {}", nth, name));
      vbar_->Unload();
      sim::InjectFault({.name = name, .nth = nth});
      pager::Lease lease;
      Outcome([&] {
        lease = experts_->PinStacks(2, reinterpret_cast<int32_t*>(numbers), ids.size(), stream_);
      });
      while (lease.get() != nullptr) Outcome([&] { lease.Unpin(); });
      const bool has_fired = sim::FiredFault().has_value();
      sim::ClearFault();
      QueuePrompt(3);
      CheckPrompt();
      if (has_fired) continue;
      EXPECT_GT(nth, 1U) << "it never makes that call";
      break;
    }
  }
  device().Free(numbers, page());
}

TEST_F(ExpertOrder, ANewBankLeavesTheOldToItsQueuedWork) {
  Open(kUnderSanitizer ? 40 : 60);
  Tokens(2);
  Route();
  Queue({stream_});
  pager_->SetBudget(Room(26));
  Check({stream_});
  Tokens(2);
}

TEST_F(ExpertOrder, ClosingWaitsForTheKernelsThatReadItsSources) {
  Open(26);
  Tokens(3);
  Route();
  std::shared_ptr<void> hold = Hold(stream_);
  Queue({stream_});
  const uint64_t waits = vbar_->Stats().host_waits;
  ExpectToWaitFor(std::move(hold), [&] { experts_.reset(); });
  EXPECT_GT(vbar_->Stats().host_waits, waits);
  Check({stream_});
}

// Of each pin, its bank's zeroing and its kernels, or the host's part in their place.
TEST_F(ExpertOrder, AfterEachFailedCallTheNextPinIsRight) {
  for (const auto& [kernels, name] :
       {std::pair("1", "cuLaunchKernel"), std::pair("1", "cuMemcpyHtoDAsync"),
        std::pair("1", "cuMemCreate"), std::pair("1", "cuEventRecord"),
        std::pair("1", "cuModuleLoadData"), std::pair("0", "cuMemcpyDtoDAsync"),
        std::pair("0", "cuMemcpyDtoHAsync"), std::pair("0", "cuMemHostAlloc")}) {
    const ScopedVariable with_kernels("PAGER_KERNELS", kernels);
    for (uint64_t nth = 1; !HasFailure(); nth += 1 + nth / (kUnderSanitizer ? 1 : 4)) {
      SCOPED_TRACE(Format("call {} of {}", nth, name));
      Open(40);
      const Address numbers = device().Allocate(page());
      const std::array<int32_t, 3> ids{2, 0, 1};
      ASSERT_TRUE(sim::Poke(numbers, ids.data(), sizeof ids));
      auto* const on_device = reinterpret_cast<int32_t*>(numbers);
      sim::InjectFault({.name = name, .nth = nth});
      for (uint32_t layer = 0; layer < Mixture::kLayers; ++layer) {
        pager::Lease lease;
        Outcome([&] {
          lease = experts_->Pin(layer, on_device, on_device + 4, 3, stream_);
          experts_->Guess(lease, (layer + 1) % Mixture::kLayers, on_device, 3);
        });
        while (lease.get() != nullptr) Outcome([&] { lease.Unpin(); });
      }
      const bool has_fired = sim::FiredFault().has_value();
      sim::ClearFault();
      Tokens(2, Mixture::kRouted);
      device().Free(numbers, page());
      if (has_fired) continue;
      EXPECT_GT(nth, 1U) << "it never makes that call";
      break;
    }
  }
}

TEST_F(ExpertOrder, UnderTheDaemonOnlyItsLeastBankIsOfTheWorkingSet) {
  Open(60);
  Tokens(3);
  Pager& pager = pager_->get()->pager;
  const Lock lock(pager.lock());
  EXPECT_LT(pager.budget().WorkingSet(), Room(24));
}

TEST_F(ExpertOrder, WithAnAutomaticBudgetItGivesWayAndGrowsBack) {
  Open(60);
  pager_->SetHeadroom(Room(2));
  Tokens(3);
  const Bytes large = experts_->Stats().bank_bytes;
  const Bytes others = device().ReadMemory().free - Room(20);
  ASSERT_TRUE(sim::SetForeignBytes(others));
  pager_->MakeRoom(Room(40));
  EXPECT_GE(device().ReadMemory().free, Room(40));
  ASSERT_TRUE(sim::SetForeignBytes(others + Room(40)));
  Tokens(3);
  EXPECT_LT(experts_->Stats().bank_bytes, large * 2 / 3);
  ASSERT_TRUE(sim::SetForeignBytes(0));
  Tokens(5);
  EXPECT_EQ(experts_->Stats().bank_bytes, large);
}

}  // namespace
}  // namespace libpager::test
