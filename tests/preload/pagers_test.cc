// A program that also has vbars.
#include "pager/pager.hpp"
#include "tests/preload/program.h"

namespace libpager::test {
namespace {

constexpr uint32_t kLayers = 12;
constexpr uint64_t kLayer = kBudget / 16;

// It would all fit, and its own budget would allow four times as much.
class Engine {
 public:
  Engine() {
    for (uint32_t layer = 0; layer < kLayers; ++layer) {
      const std::string name = "w" + std::to_string(layer);
      contents_[layer].assign(kLayer, static_cast<char>('a' + layer));
      model_.Add({.struct_size = sizeof(pager_tensor),
                  .name = name.c_str(),
                  .bytes = kLayer,
                  .memory = contents_[layer].data()});
    }
    vbar_.emplace(pager_, model_);
  }

  void Steps(Program& program) {
    for (uint32_t turn = 0; turn < 3 * kLayers; ++turn) {
      const pager::Lease lease = vbar_->Pin(turn % kLayers);
      program.ExpectIntact({reinterpret_cast<Pointer>(lease.Address<void>(turn % kLayers)),
                            contents_[turn % kLayers]});
    }
  }

  uint64_t device_bytes() { return pager_.Stats().device_bytes; }

 private:
  std::array<std::string, kLayers> contents_;
  pager::Model model_;
  pager::Pager pager_{{.struct_size = sizeof(pager_options),
                       .device = "cuda",
                       .budget = 4 * kBudget,
                       .log = [](auto...) {}}};
  std::optional<pager::Vbar> vbar_;
};

TEST(PagersUnderTheShim, WeightsGiveWayToAllocationsAndComeBack) {
  for (const char* spills : {"1", "0"}) {
    Program::Run({.variables = {{"PAGER_SPILL", spills}}}, [](Program& program) {
      Engine engine;
      engine.Steps(program);
      EXPECT_EQ(engine.device_bytes(), kLayers * kLayer);
      EXPECT_EQ(program.FreeMemory(), kBudget);

      const Buffer cache = program.Upload(kBudget * 3 / 4);
      engine.Steps(program);
      EXPECT_LE(engine.device_bytes(), kBudget / 4);
      EXPECT_EQ(sim::HostLocatedBytes() + Program::Holds(), 0U);
      program.ExpectIntact(cache);

      EXPECT_OK(program.cuMemFree(cache.address));
      engine.Steps(program);
      EXPECT_EQ(engine.device_bytes(), kLayers * kLayer);
    });
  }
}

TEST(PagersUnderTheShim, AllocationsSpillForTheLeastThatAModelNeeds) {
  Program::Run([](Program& program) {
    const Buffer cache = program.Upload(2 * kBudget);
    Engine engine;
    engine.Steps(program);
    EXPECT_LE(engine.device_bytes(), 2 * kLayer);
    program.ExpectIntact(cache);
  });
}

TEST(PagersUnderTheShim, MemoryStillMovesAfterAPagerThatWasFirstToUseTheDevice) {
  Program::Run({.starts = false}, [](Program& program) {
    Engine().device_bytes();
    program.Start();
    const std::vector<Buffer> weights = program.UploadMany(12, kBudget / 8);
    EXPECT_GT(Program::Holds(), 0U);
    program.ExpectIntact(weights);
  });
}

}  // namespace
}  // namespace libpager::test
