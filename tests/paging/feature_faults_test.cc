// The sweep of driver faults, over packing and repeatable edits.
#include "tests/paging/feature_faults.h"
#include "tests/sim/sim.h"
#include "tests/support/packed_model.h"

namespace libpager::test {
namespace {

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

}  // namespace
}  // namespace libpager::test
