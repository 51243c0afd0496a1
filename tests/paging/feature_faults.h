#pragma once

#include "tests/sim/sim.h"
#include "tests/support/packed_model.h"

namespace libpager::test {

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

}  // namespace libpager::test
