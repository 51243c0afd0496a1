// Contexts, devices and drivers that differ from the usual.
#include "tests/paging/machines.h"

namespace libpager::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Driver = Machines;

TEST_F(Driver, WithNoGpuTheHostIsChosenAndTheLogSaysSo) {
  Restart({.devices = 0}, "host");
  pager_options options = Options(kMiB);
  options.device = nullptr;
  EXPECT_EQ(pager::Pager(options).Device(), "host");
  EXPECT_THAT(Logged(PAGER_LOG_INFO), ElementsAre(HasSubstr("no GPU")));
  options.device = "cuda:0";
  EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_NO_DEVICE, "cuda:0");
}

TEST_F(Driver, ADeviceThatIsNotThereIsNamed) {
  pager_options options = Options(kMiB);
  options.device = "cuda:1";
  EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_NO_DEVICE,
               "cuda:1: this machine has 1 CUDA device");
  for (const char* name : {"cuda:", "cuda:-1", "cuda:0x", "hip:", "hip0", "GPU-", "tpu", ""}) {
    options.device = name;
    EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_INVALID_ARGUMENT, "is not a device");
  }
}

TEST_F(Driver, TheSecondDeviceWorksAndTheThreadKeepsItsContext) {
  Restart({.devices = 2}, "cuda:1");
  cuda::Context own = nullptr;
  ASSERT_EQ(sim::cuCtxCreate(&own, 0, 0), cuda::kSuccess);
  RunAModel(Options(6 * page()));
  EXPECT_EQ(sim::PeakDeviceBytes(0), 0U);
  EXPECT_EQ(sim::PeakDeviceBytes(1), 6 * page());
  cuda::Context current = nullptr;
  ASSERT_EQ(sim::cuCtxGetCurrent(&current), cuda::kSuccess);
  EXPECT_EQ(current, own);
  ASSERT_EQ(sim::cuCtxDestroy(own), cuda::kSuccess);
}

TEST_F(Driver, AnEnginesOwnContextIsUsedInsteadOfThePrimary) {
  Restart({.devices = 2});
  pager_options options = Options(2 * page());
  ASSERT_EQ(sim::cuCtxCreate(&options.context, 0, 1), cuda::kSuccess);
  EXPECT_FAILS(pager::Pager(options), PAGER_ERROR_INVALID_ARGUMENT, "belongs to cuda:1");
  options.device = nullptr;
  {
    const TestModel model = Layers(3, 1);
    pager::Pager pager(options);
    pager::Vbar vbar(pager, model.model);
    EXPECT_EQ(pager.Device(), "cuda:1");
    EXPECT_EQ(sim::Live().primary_retains, 1U);  // The rig's.
    const pager::Lease lease = vbar.Pin(2, PAGER_NO_STREAM);
    std::string seen(page(), '\0');
    ASSERT_TRUE(sim::Peek(reinterpret_cast<cuda::Pointer>(lease.Address(2)), seen.data(), page()));
    EXPECT_TRUE(seen == model.contents[2]);
  }
  ASSERT_EQ(sim::cuCtxDestroy(options.context), cuda::kSuccess);
}

TEST_F(Driver, WithoutStreamIdsEveryFenceIsKept) {
  Restart({.stream_ids = false});
  RunAModel(Options(6 * page()));
  EXPECT_EQ(sim::Calls("cuStreamGetId"), 0U);
}

TEST_F(Driver, WithoutReadOnlyRegistrationReadsAreStaged) {
  Restart({.read_only_registration = false});
  RunAModel(Options(6 * page()));
  EXPECT_GT(stats_.staged_bytes, 0U);
  EXPECT_EQ(sim::Calls("cuMemHostRegister"), 0U);
}

TEST_F(Driver, ARefusedRegistrationFallsBackWithOneWarning) {
  sim::InjectFault({.name = "cuMemHostRegister", .for_good = true});
  RunAModel(Options(6 * page()));
  EXPECT_GT(stats_.staged_bytes, 0U);
  EXPECT_EQ(sim::Live().registered_bytes, 0U);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("read in stages")));
}

TEST_F(Driver, SetAccessIsRetriedWhileItIsNotReadyButNotForEver) {
  const TestModel model = Layers(1, 1);
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  const auto byte = std::array{pager_range{0, 0, 1}};
  sim::InjectFault({.name = "cuMemSetAccess", .for_good = true, .error = cuda::kNotReady});
  EXPECT_FAILS(vbar.PinRanges(byte), PAGER_ERROR_OUT_OF_MEMORY, "cuMemSetAccess");
  EXPECT_EQ(sim::Live().mappings, 0U);
  sim::InjectFault({.name = "cuMemSetAccess", .error = cuda::kNotReady});
  vbar.PinRanges(byte).Unpin();
  EXPECT_EQ(sim::FiredFault(), "cuMemSetAccess");
}

TEST_F(Driver, RunningOutOfAddressesHasItsOwnError) {
  Restart({.address_space = 64 * kKiB});
  const TestModel model = Layers(10, 1);
  pager::Pager pager(Options(page()));
  const pager::Vbar first(pager, model.model);
  EXPECT_FAILS(pager::Vbar(pager, model.model), PAGER_ERROR_OUT_OF_ADDRESSES, "40.0 KiB");
}

TEST_F(Driver, APinInsideAGraphCaptureIsRefused) {
  const TestModel model = Layers(1, 1);
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Lease lease = vbar.Pin(0, stream);
  ASSERT_EQ(sim::cuStreamBeginCapture(stream, 0), cuda::kSuccess);
  EXPECT_FAILS(vbar.Pin(0, stream), PAGER_ERROR_UNSUPPORTED, "no capture scope");
  EXPECT_FAILS(lease.Unpin(), PAGER_ERROR_UNSUPPORTED, "capturing");
  ASSERT_EQ(sim::cuStreamEndCapture(stream, nullptr), cuda::kSuccess);
  lease.Unpin();
  EXPECT_THAT(Logged(PAGER_LOG_INFO), Contains(HasSubstr("locked in RAM")));
}

TEST_F(Driver, PagingOnOneStreamLeavesAGlobalCaptureOfAnotherAlone) {
  const TestModel model = Layers(4, 1);
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* paging = NewStream();
  void* capturing = NewStream();
  ASSERT_EQ(sim::cuStreamBeginCapture(capturing, 0), cuda::kSuccess);
  const uint64_t queries = sim::Calls("cuEventQuery");
  for (uint32_t turn = 0; turn < 8; ++turn) vbar.Pin(turn % 4, paging).Unpin();
  vbar.Pin(0, PAGER_NO_STREAM).Unpin();
  pager.Stats();
  EXPECT_GT(sim::Calls("cuEventQuery"), queries);
  EXPECT_EQ(sim::cuStreamEndCapture(capturing, nullptr), cuda::kSuccess);
  int mode = 0;
  ASSERT_EQ(sim::cuThreadExchangeStreamCaptureMode(&mode), cuda::kSuccess);
  EXPECT_EQ(mode, 0) << "the thread's own mode was not restored";
}

}  // namespace
}  // namespace libpager::test
