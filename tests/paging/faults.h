// A life cycle to make calls fail in.
#pragma once

#include <set>

#include "libpager/base/error.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"

namespace libpager::test {

// Under a sanitizer a life cycle is ten times slower, so of very frequent calls only a sample
// fails.
inline uint64_t NextToFail(uint64_t nth) { return nth + (kUnderSanitizer && nth >= 12 ? 17 : 1); }

// Every other fault must fire. Those of graphs, the plain path, packing and experts have other
// sweeps.
inline const std::set<std::string> kNotInALifeCycle{
    "cuCtxGetDevice",   "cuDriverGetVersion", "cuEventElapsedTime",  "cuLaunchKernel",
    "cuMemAlloc",       "cuMemFree",          "cuMemcpyDtoDAsync",   "cuModuleGetFunction",
    "cuModuleLoadData", "cuModuleUnload",     "cuStreamAddCallback", "cuStreamIsCapturing",
    "cuStreamQuery"};

class Faults : public Simulated {
 protected:
  // The simulator's faults would hit the rig's own calls too, so this engine makes none: it looks
  // at device memory from outside. Every call that fails is made again once `mend` has run.
  std::vector<std::string> LifeCycle(TestModel& model, uint64_t pinning,
                                     const std::function<void()>& mend) {
    std::vector<std::string> errors;
    const auto insist = [&](const std::function<pager_status()>& call) {
      for (int tries = 0; call() != PAGER_OK; ++tries) {
        errors.emplace_back(pager_error_message());
        mend();
        ASSERT_LT(tries, 8) << errors.back();  // Reads that had failed already may yet report.
      }
    };
    pager_options options = Options(4 * page());
    options.pinning_budget = pinning;
    options.memory_path = path_;
    pager_t* pager = nullptr;
    pager_vbar* vbar = nullptr;
    insist([&] { return pager_create(&options, &pager); });
    if (once_created_) once_created_();
    insist([&] { return pager_vbar_open(pager, model.model.get(), &vbar); });
    std::vector<std::string> contents = model.contents;
    const auto use = [&](uint32_t id, uint32_t flags, void* stream = nullptr) {
      pager_lease* lease = nullptr;
      void* address = nullptr;
      const pager_range whole{.tensor = id, .bytes = contents[id].size()};
      insist([&] {
        return prefetches_ ? pager_pin(vbar, &id, 1, stream, flags, &lease)
                           : pager_pin_ranges(vbar, &whole, 1, stream, flags, &lease);
      });
      ASSERT_EQ(pager_lease_address(lease, id, &address), PAGER_OK);
      sim::Drain();
      std::string seen(contents[id].size(), '\0');
      const auto pointer = reinterpret_cast<cuda::Pointer>(address);
      if (sim::Peek(pointer, seen.data(), seen.size())) {
        EXPECT_TRUE(seen == contents[id]) << "weight " << id;
      } else {
        EXPECT_EQ(flags, PAGER_PIN_ROWS);
      }
      if (flags == PAGER_PIN_WRITE) {
        EXPECT_TRUE(sim::Poke(pointer, contents[id].replace(0, 3, "new").data(), 3));
      }
      insist([&] { return pager_unpin(lease); });
    };
    if (prefetches_) use(0, PAGER_PIN_ROWS);
    for (const uint32_t id : {1, 2, 3, 1}) use(id, 0);
    use(2, PAGER_PIN_WRITE);
    insist([&] { return pager_set_budget(pager, 3 * page()); });
    use(0, 0, PAGER_NO_STREAM);
    insist([&] { return pager_vbar_unload(vbar); });
    const pager_range range{.tensor = 1, .bytes = 1};
    pager_lease* lease = nullptr;
    insist([&] { return pager_pin_ranges(vbar, &range, 1, nullptr, 0, &lease); });
    insist([&] { return pager_unpin(lease); });
    use(2, 0);
    insist([&] { return pager_vbar_revert(vbar); });
    insist([&] { return pager_set_headroom(pager, page()); });
    insist([&] { return pager_vbar_close(vbar); });
    insist([&] { return pager_destroy(pager); });
    return errors;
  }

  TestModel Model() {
    return TestModel({2 * page(), page() + 8, page(), 2 * page()},
                     [](uint32_t id, pager_tensor& tensor, const std::string& content) {
                       if (id == 0) tensor.flags = PAGER_TENSOR_TABLE;
                       if (id != 3) return;
                       tensor.path = nullptr;
                       tensor.memory = content.data();
                       tensor.tail_padding = 8;
                     });
  }

  // Fails each call of one function in turn. Returns how many of those failures reached the caller.
  size_t FailInTurn(const std::string& name, bool for_good) {
    TestModel model = Model();
    const sim::Resources idle = sim::Live();
    size_t reported = 0;
    for (uint64_t nth = 1; !HasFailure(); nth = prefetches_ ? NextToFail(nth) : nth + 1) {
      SCOPED_TRACE(Format("call {} of {}", nth, name));
      bool fired = false;
      const auto mend = [&] {
        fired |= sim::FiredFault().has_value();
        sim::ClearFault();
      };
      // The self-test cannot give its frame back while these fail, and nobody can mend them then.
      const std::set<std::string> needed{"cuMemUnmap", "cuMemRelease", "cuEventRecord",
                                         "cuEventQuery"};
      const auto inject = [&] {
        sim::InjectFault({.name = name, .nth = nth, .for_good = for_good});
      };
      once_created_ = for_good && needed.contains(name) ? std::function(inject) : nullptr;
      if (!once_created_) inject();
      for (const std::string& error : LifeCycle(model, kGiB, mend)) {
        EXPECT_THAT(error,
                    ::testing::HasSubstr(name == "cuMemAddressReserve" ? "addresses" : name));
        ++reported;
      }
      mend();
      EXPECT_EQ(sim::Live(), idle);
      EXPECT_THAT(sim::TakeViolations(), ::testing::IsEmpty());
      if (nth == 1 && !fired) never_fired_.insert(name);
      if (!fired || (reported > 0 && !prefetches_)) break;
    }
    return reported;
  }

  const char* path_ = "aliased";  // Forced, or the self-test would step around the fault.
  std::function<void()> once_created_;
  std::set<std::string> never_fired_;
  bool prefetches_ = true;  // Otherwise it pins ranges, which start none.
};

}  // namespace libpager::test
