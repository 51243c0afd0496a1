// The sweep of driver faults, over packing, sharing and repeatable edits.
#include "tests/sim/sim.h"
#include "tests/support/daemon.h"
#include "tests/support/packed_model.h"

namespace libpager::test {
namespace {

// The simulator's faults would hit the rig's own calls too, so this engine makes none.
class Engine {
 public:
  Engine(pager_options options, const TestModel& model) : model_(model) {
    options.memory_path = "aliased";  // Or the self-test would step around the fault.
    Insist([&] { return pager_create(&options, &pager_); });
    Insist([&] { return pager_vbar_open(pager_, model.model.get(), &vbar_); });
  }
  ~Engine() {
    Insist([&] { return pager_vbar_close(vbar_); });
    Insist([&] { return pager_destroy(pager_); });
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  void Read(uint32_t weights) {
    for (uint32_t id = 0; id < weights; ++id) {
      pager_lease* lease = nullptr;
      void* address = nullptr;
      Insist([&] { return pager_pin(vbar_, &id, 1, nullptr, 0, &lease); });
      ASSERT_EQ(pager_lease_address(lease, id, &address), PAGER_OK);
      sim::Drain();
      std::string seen(model_.contents[id].size(), '\0');
      EXPECT_TRUE(sim::Peek(reinterpret_cast<cuda::Pointer>(address), seen.data(), seen.size()));
      EXPECT_TRUE(seen == model_.contents[id]) << "weight " << id;
      Insist([&] { return pager_unpin(lease); });
    }
  }

  void SetEdit(uint32_t tensor, pager_edit_fn edit, void* user) {
    Insist([&] { return pager_vbar_set_edit(vbar_, &tensor, 1, edit, user); });
  }

  void AwaitKeeper() {
    Vbar& vbar = *vbar_->vbar;
    vbar.pager().lock().Overcome([&] { return vbar.keeper().Unfinished(); });
  }

  pager_stats Stats() const {
    pager_stats stats{.struct_size = sizeof stats};
    EXPECT_EQ(pager_vbar_get_stats(vbar_, &stats), PAGER_OK);
    return stats;
  }

 private:
  // One fault is reported at most once.
  static void Insist(const std::function<pager_status()>& call) {
    if (call() == PAGER_OK) return;
    EXPECT_TRUE(sim::FiredFault()) << pager_error_message();
    EXPECT_EQ(call(), PAGER_OK) << pager_error_message();
  }

  const TestModel& model_;
  pager_t* pager_ = nullptr;
  pager_vbar* vbar_ = nullptr;
};

class FeatureFaults : public Simulated {
 protected:
  // It calls its argument when the faults are to begin, and returns whether the feature was used.
  using Scenario = std::function<bool(const std::function<void()>& inject)>;

  // A scenario is long, so ever fewer of a function's calls fail.
  static void Sweep(std::initializer_list<const char*> names, const Scenario& scenario) {
    const sim::Resources idle = sim::Live();
    for (const char* name : names) {
      for (uint64_t nth = 1; !HasFailure(); nth *= kUnderSanitizer ? 16 : 3) {
        SCOPED_TRACE(Format("call {} of {}", nth, name));
        const bool was_used = scenario([&] { sim::InjectFault({.name = name, .nth = nth}); });
        const bool fired = sim::FiredFault().has_value();
        sim::ClearFault();
        EXPECT_EQ(sim::Live(), idle);
        EXPECT_THAT(sim::TakeViolations(), ::testing::IsEmpty());
        if (fired) continue;
        EXPECT_GT(nth, 1U) << "the scenario never makes that call";
        EXPECT_TRUE(was_used);
        break;
      }
    }
  }
};

TEST_F(FeatureFaults, EachCallThatPreparesPackingFailsInTurn) {
  const ScopedVariable always("PAGER_PACKING", "always");
  const CachedModel model(page());
  const Bytes unit = PackableModel::PageFor(page());
  pager_options options = Options(64 * unit);
  options.host_budget = 16 * unit;
  Sweep({"cuModuleLoadData", "cuModuleGetFunction", "cuMemHostAlloc", "cuStreamCreate"},
        [&](const auto& inject) {
          Engine engine(options, model);
          engine.Read(model.size());
          inject();
          for (int step = 0; step < 2; ++step) {
            engine.Read(model.size());
            engine.AwaitKeeper();
          }
          return sim::Live().modules > 0;
        });
}

TEST_F(FeatureFaults, EachCallAroundARepeatableEditFailsInTurn) {
  const Bytes size = page() * 5 / 2;
  TestModel model(std::vector(8, size));
  for (std::string& content : model.contents) std::ranges::reverse(content);
  // Applied twice, or to a mixture, it would give other bytes.
  const auto reverse = [](void* user, void* const* addresses, void*) {
    std::string bytes(*static_cast<const Bytes*>(user), '\0');
    const auto address = reinterpret_cast<cuda::Pointer>(addresses[0]);
    sim::Drain();
    EXPECT_TRUE(sim::Peek(address, bytes.data(), bytes.size()));
    std::ranges::reverse(bytes);
    return sim::Poke(address, bytes.data(), bytes.size()) ? 0 : 1;
  };
  Sweep({"cuEventRecord", "cuStreamWaitEvent", "cuMemcpyHtoDAsync", "cuMemMap"},
        [&](const auto& inject) {
          Engine engine(Options(12 * page()), model);
          Bytes bytes = size;
          inject();
          for (uint32_t id = 0; id < model.size(); ++id) engine.SetEdit(id, reverse, &bytes);
          for (int step = 0; step < 2; ++step) engine.Read(model.size());
          return engine.Stats().overlay_bytes == 0;
        });
}

TEST_F(FeatureFaults, EachCallOfSharingFailsInTurn) {
  if (!TestDaemon::IsBuilt()) GTEST_SKIP() << "PAGER_TEST_DAEMON is not set";
  TestDaemon daemon;
  daemon.Start(100 * page());
  // A new file with a deleted one's inode could be offered its frames, and then stop sharing.
  std::deque<TestModel> models;
  Sweep({"cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMemMap",
         "cuMemSetAccess", "cuMemcpyDtoHAsync", "cuMemRelease"},
        [&](const auto& inject) {
          const TestModel& model = models.emplace_back(std::vector(3, page()));
          Engine first(Options(model.bytes), model);
          while (first.Stats().resident_bytes < model.bytes) first.Read(model.size());
          first.Read(model.size());
          inject();
          Engine second(Options(model.bytes), model);
          const auto deadline = Clock::now() + Seconds(30);
          while (second.Stats().loaded_bytes < model.bytes && !sim::FiredFault() &&
                 Clock::now() < deadline) {
            sim::Drain();  // Only a page at rest is given.
            std::this_thread::yield();
          }
          second.Read(model.size());
          first.Read(model.size());
          return second.Stats().uploaded_bytes == 0;
        });
}

}  // namespace
}  // namespace libpager::test
