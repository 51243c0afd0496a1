// Seeded random operations against a shadow ledger that predicts every answer, and the stress run.
#include <set>

#include "libpager/device/host_device.h"
#include "libpager/paging/vbar.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"
#include "tools/pagerctl/stress.h"
#include "tools/pagerctl/stress_model.h"

namespace libpager::test {
namespace {

// What the contract says of a set of leases, worked out with no page table.
class Ledger : public Simulated {
 protected:
  struct Entry {
    size_t model;
    std::vector<WeightId> weights;
    bool writes;
    void* stream;
    Lease lease;
  };

  void Run(uint64_t seed, uint64_t operations) {
    random_.seed(seed);
    budget_ = ceiling_ = 48 * page();
    Pager pager({.device = "cuda", .budget = budget_, .pinning_budget = 150 * page()});
    for (size_t i = 0; i < models_.size(); ++i) {
      // Model 0 would be a mixture, whose bank the ledger does not know.
      models_[i].emplace(i + 1, (i + 1) * 40 * page(), 6 * page(), random_());
      models_[i]->Open(pager);
    }
    for (void*& stream : streams_) stream = NewStream();
    streams_[0] = nullptr;  // Its leases may share fences.
    for (uint64_t done = 0; done < operations && !HasFailure(); ++done) {
      Operate(pager);
      ASSERT_LE(sim::DeviceBytes(), ceiling_) << "seed " << seed << ", operation " << done;
      if (done % 16 == 0) pager.CheckInvariants();
    }
    entries_.clear();
    for (auto& model : models_) model.reset();
    pager.Shut();
    CheckReads();
  }

 private:
  Bytes PinnedBytes(size_t entries) const {
    std::set<std::pair<size_t, PageId>> pages;
    for (const Entry& entry : entries_) {
      if (entries-- == 0) break;
      for (const WeightId weight : entry.weights) {
        const PageRange range = entry_layouts_[entry.model]->Pages(weight);
        for (PageId id = range.begin; id < range.end; ++id) pages.emplace(entry.model, id);
      }
    }
    return pages.size() * page();
  }

  // For the last entry, which is not pinned yet.
  bool MayPin() const {
    const Entry& wanted = entries_.back();
    for (const Entry& held : entries_) {
      if (&held != &wanted && held.model == wanted.model && (held.writes || wanted.writes) &&
          std::ranges::find_first_of(held.weights, wanted.weights) != held.weights.end()) {
        return false;
      }
    }
    return PinnedBytes(entries_.size()) <= std::max(budget_, PinnedBytes(entries_.size() - 1));
  }

  void Pin(size_t index) {
    StressModel& model = *models_[index];
    entry_layouts_[index] = &model.vbar().layout();
    Entry& entry = entries_.emplace_back();
    entry.model = index;
    entry.writes = OneIn(random_, 12);
    entry.stream = streams_[Below(random_, streams_.size())];
    // Mostly in order, so that rings form and are then disturbed.
    const size_t count = model.manifest().weights().size();
    do {
      entry.weights.push_back(OneIn(random_, 40) ? Below(random_, count) : next_[index]++ % count);
    } while (OneIn(random_, 40));
    const bool expected = MayPin();
    const pager_status status =
        Outcome([&] {
          model.vbar().Pin(entry.weights, Stream{reinterpret_cast<uintptr_t>(entry.stream)},
                           entry.writes ? Access::kWrite : Access::kRead, entry.lease);
        }).first;
    if (expected) {
      ASSERT_EQ(status, PAGER_OK);
      return;
    }
    EXPECT_THAT(status, ::testing::AnyOf(PAGER_ERROR_BUSY, PAGER_ERROR_BUDGET_TOO_SMALL));
    entries_.pop_back();
  }

  void ReadAndUnpin(std::list<Entry>::iterator entry) {
    std::vector<StressModel::Slice>& slices = models_[entry->model]->Slices(entry->weights[0]);
    StressModel::Slice& slice = slices[Below(random_, slices.size())];
    const auto& [tensor, offset, bytes] = slice.range;
    if (entry->writes) {
      std::string content(bytes, static_cast<char>(random_()));
      slice.expected = Checksum(reinterpret_cast<const std::byte*>(content.data()), bytes);
      device().Upload(*entry->lease.stream, entry->lease.AddressOf(tensor) + offset,
                      reinterpret_cast<const std::byte*>(content.data()), bytes);
    }
    ExpectChecksum(entry->stream, entry->lease.AddressOf(tensor) + offset, bytes, slice.expected);
    entries_.erase(entry);
  }

  void Operate(Pager& pager) {
    if (OneIn(random_, 200)) current_ = Below(random_, models_.size());
    const size_t index = OneIn(random_, 50) ? Below(random_, models_.size()) : current_;
    const uint64_t roll = Below(random_, 1000);
    if (roll >= 12) {
      const bool hoard = Below(random_, 1000) < hoarding_;
      if (entries_.empty() || (hoard && entries_.size() < 12)) return Pin(index);
      return ReadAndUnpin(
          std::next(entries_.begin(), static_cast<ptrdiff_t>(Below(random_, entries_.size()))));
    }
    StressModel& model = *models_[index];
    if (roll < 4) {
      hoarding_ = OneIn(random_, 2) ? 0 : 600;
    } else if (roll < 8) {
      pager.SetBudget(budget_ = (8 + Below(random_, 41)) * page());
      ceiling_ = std::max(budget_, PinnedBytes(entries_.size()));
    } else if (roll < 10) {
      model.vbar().SetPriority(static_cast<int32_t>(Below(random_, 3)));
    } else if (roll < 11) {
      model.vbar().Unload();
    } else if (std::ranges::count(entries_, index, &Entry::model) > 0) {
      EXPECT_FAILS(model.Close(), PAGER_ERROR_BUSY, "lease");
    } else {
      model.Close();
      model.Open(pager);
    }
  }

  Random random_;
  Bytes budget_ = 0;
  Bytes ceiling_ = 0;
  std::array<std::optional<StressModel>, 3> models_;
  std::array<const Layout*, 3> entry_layouts_{};
  std::array<size_t, 3> next_{};
  std::array<void*, 3> streams_{};
  std::list<Entry> entries_;
  size_t current_ = 0;
  uint64_t hoarding_ = 0;
};

// For a long run, set PAGER_TEST_OPERATIONS.
TEST_F(Ledger, PredictsEveryAnswer) {
  const char* operations = std::getenv("PAGER_TEST_OPERATIONS");
  Run(1, operations != nullptr ? std::stoull(operations) : 10'000);
}

TEST_P(Contract, StressFindsNothing) {
  const ScopedVariable pinning("PAGER_PINNING_BUDGET", staged() ? "0" : "1GiB");
  const ScopedVariable forced("PAGER_MEMORY_PATH", GetParam().forced ? NameOf(path()) : "auto");
  const StressResult result = Stress({.device = device().info().name,
                                      .operations = kUnderSanitizer ? 2000 : 4000,
                                      .seed = 1,
                                      .budget = std::to_string(96 * page())});
  EXPECT_TRUE(result.passed()) << result.error << result.first_mismatch;
  EXPECT_EQ(result.memory_path, path());
  EXPECT_GT(result.reads, result.operations);
  EXPECT_GT(result.uploaded_bytes, 10 * result.budget);
}

TEST_F(Simulated, StressCatchesAnEarlyUnpinAndSoDoesTheJudge) {
  const StressResult result =
      Stress({.device = "cuda", .operations = 500, .seed = 1, .early_unpin = true});
  EXPECT_GT(result.mismatches, 0U);
  EXPECT_FALSE(sim::TakeViolations().empty());
}

}  // namespace
}  // namespace libpager::test
