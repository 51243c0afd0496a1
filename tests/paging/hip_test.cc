// What HIP has and CUDA has not.
#include "libpager/device/open.h"
#include "libpager/os/drivers.h"
#include "tests/paging/machines.h"

namespace libpager::test {
namespace {

class Hip : public Machines {
 protected:
  template <typename... Arguments>
  static int Call(const char* name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(HipLibrary().Load().Require(name))(arguments...);
  }
};

TEST_F(Hip, TheThreadKeepsItsDeviceWhichIsAlsoTheDefault) {
  sim::Config config = sim::Profile("rocm_quick_unmap");
  config.devices = 3;
  Restart(config, "hip:2");
  ASSERT_EQ(Call("hipSetDevice", 1), cuda::kSuccess);
  RunAModel(Options(6 * page()));
  int current = 0;
  ASSERT_EQ(Call("hipGetDevice", &current), cuda::kSuccess);
  EXPECT_EQ(current, 1);
  EXPECT_EQ(sim::PeakDeviceBytes(1), 0U);
  EXPECT_EQ(pager::Pager({.device = "hip", .budget = 1}).Device(), "hip:1");
  EXPECT_EQ(pager::Pager({.device = "GPU-2222222222222222", .budget = 1}).Device(), "hip:2");
  EXPECT_FAILS(pager::Pager({.device = "hip:3", .budget = 1}), PAGER_ERROR_NO_DEVICE,
               "3 HIP devices");
  EXPECT_FAILS(pager::Pager({.device = "hip", .budget = 1, .context = &current}),
               PAGER_ERROR_INVALID_ARGUMENT, "no context");
}

TEST_F(Hip, OurFailuresAreNamedAndNeverBecomeTheProgramsLastError) {
  Restart(sim::Profile("rocm_quick_unmap"), "hip");
  const TestModel model = Layers(4, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  sim::InjectFault({.name = "cuMemCreate", .for_good = true});
  EXPECT_FAILS(vbar.Pin(0), PAGER_ERROR_OUT_OF_MEMORY,
               "hipMemCreate failed with hipErrorOutOfMemory");
  sim::ClearFault();
  EXPECT_EQ(Call("hipPeekAtLastError"), cuda::kSuccess);
  Steps(vbar, model, NewStream(), 2);  // Its queries are often not ready.
  EXPECT_EQ(Call("hipPeekAtLastError"), cuda::kSuccess);

  ASSERT_NE(Call("hipSetDevice", 9), cuda::kSuccess);
  Steps(vbar, model, NewStream());
  EXPECT_NE(Call("hipGetLastError"), cuda::kSuccess) << "the program's own error was lost";
}

TEST_F(Hip, Version5IsAskedNothingThatItWouldMisread) {
  Restart(sim::Profile("rocm_5_2"), "hip");
  EXPECT_EQ(path(), MemoryPath::kPlain);
  std::byte* pinned = device().AllocatePinned(page());
  const std::byte pageable{};
  EXPECT_TRUE(device().IsPinned(pinned, page()));
  EXPECT_FALSE(device().IsPinned(&pageable, 1));
  device().FreePinned(pinned);
  const TestModel model(std::vector(3, page() / 2));
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  Steps(vbar, model, NewStream(), 2);
}

TEST_F(Hip, AStreamThatItDoesNotKnowFailsThePinAndNotTheDevice) {
  Restart(sim::Profile("rocm_quick_unmap"), "hip");
  const TestModel model = Layers(4, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  sim::InjectFault({.name = "cuStreamIsCapturing", .error = sim::kContextIsDestroyed});
  EXPECT_FAILS(vbar.Pin(0, stream), PAGER_ERROR_DEVICE, "hipStreamIsCapturing");
  Steps(vbar, model, stream);
}

TEST_F(Hip, CardsWithNoUuidAreToldApartByTheirPciAddress) {
  sim::Config config = sim::Profile("rocm_quick_unmap");
  config.devices = 2;
  Restart(config, "hip");
  sim::InjectFault({.name = "cuDeviceGetUuid", .for_good = true, .error = cuda::kNotSupported});
  EXPECT_EQ(IdentifyDevice("hip:0"), "GPU-0000-03-00-0");
  EXPECT_EQ(IdentifyDevice("hip:1"), "GPU-0000-04-00-0");
}

}  // namespace
}  // namespace libpager::test
