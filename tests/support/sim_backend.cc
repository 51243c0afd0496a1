#include <gmock/gmock.h>

#include "libpager/os/aliasable_memory.h"
#include "tests/hip/front.h"
#include "tests/sim/sim.h"
#include "tests/support/backend.h"

namespace libpager::test {

std::vector<Setting> SettingsUnderTest() {
  std::vector<Setting> settings{{"host", "host", "", true},
                                {"cuda_direct", "cuda"},
                                {"cuda_staged", "cuda", "", true},
                                {"vgpu", "cuda", "vgpu"},
                                {"rocm_quick_unmap", "hip", "rocm_quick_unmap"}};
  if (kUnderSanitizer) return settings;        // The others run the same code.
  if (AliasableMemory::Create() != nullptr) {  // Or the host has only the plain path.
    settings.push_back({"host_unaliased", "host", "", true, MemoryPath::kUnaliased});
    settings.push_back({"host_plain", "host", "", true, MemoryPath::kPlain});
  }
  settings.insert(settings.end(),
                  {{"vgpu_staged", "cuda", "vgpu", true}, {"eighth_gpu", "cuda:7", "eight"}});
  for (const char* profile : {"v100", "geforce", "wsl", "wddm", "gb10", "no_kernels"}) {
    settings.push_back({profile, "cuda", profile});
  }
  for (const char* profile :
       {"rocm", "strix_halo", "rocm_6_0", "rocm_leaks", "rocm_leaks_while_reserved",
        "rocm_fragile_ranges", "rocm_mixed_sizes", "rocm_fresh_mappings",
        "rocm_incoherent_aliases"}) {
    settings.push_back({profile, "hip", profile});
  }
  return settings;
}

std::string PrepareGpu(const Setting& setting) {
  sim::Config config = sim::Profile(setting.profile);
  config.granularity = 4096;
  // --gtest_repeat with --gtest_shuffle tries other schedules.
  if (GTEST_FLAG_GET(shuffle)) config.seed = ::testing::UnitTest::GetInstance()->random_seed();
  EXPECT_TRUE(sim::Reset(config));
  return {};
}

void JudgeGpu() {
  PagerTestShutDownHip();
  EXPECT_THAT(sim::TakeViolations(), ::testing::IsEmpty());
  EXPECT_EQ(sim::Live(), sim::Resources{});
}

std::shared_ptr<void> HoldGpuStream(Stream stream) {
  // The null stream is that of the current context.
  cuda::Context primary = nullptr;
  sim::cuDevicePrimaryCtxRetain(&primary, 0);
  sim::cuCtxPushCurrent(primary);
  auto gate = std::make_shared<sim::Gate>(reinterpret_cast<void*>(stream));
  sim::cuCtxPopCurrent(&primary);
  sim::cuDevicePrimaryCtxRelease(0);
  return gate;
}

}  // namespace libpager::test
