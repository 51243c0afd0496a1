// The rules of device and host memory, and the bytes that move between them.
#include "tests/sim/fixture.h"

namespace libpager::sim {
namespace {

using MemoryTest = SimTest;

Bytes OnDevice(Pointer address, size_t size) {
  Bytes bytes(size);
  EXPECT_TRUE(Peek(address, bytes.data(), size));
  return bytes;
}

TEST_F(MemoryTest, MapsOnlyWholeHandlesOntoFreeReservedRanges) {
  MemoryHandle large = 0;
  EXPECT_EQ(cuMemCreate(&large, kPage + 1, &kOnDevice0, 0), kInvalidValue);
  EXPECT_OK(cuMemCreate(&large, 2 * kPage, &kOnDevice0, 0));
  EXPECT_EQ(cuMemMap(hole, kPage, 0, large, 0), kNotSupported);
  EXPECT_EQ(cuMemMap(hole, 2 * kPage, 0, large, 0), kInvalidValue);
  EXPECT_EQ(cuMemMap(hole + 1, kPage, 0, frame, 0), kInvalidValue);
  EXPECT_EQ(cuMemMap(hole + kPage, kPage, 0, frame, 0), kInvalidValue);
  EXPECT_EQ(cuMemMap(page, kPage, 0, frame, 0), kInvalidValue);
  EXPECT_EQ(cuMemSetAccess(hole, kPage, &kReadWrite, 1), kInvalidValue);
  EXPECT_EQ(cuMemUnmap(page, kPage / 2), kInvalidValue);
  EXPECT_EQ(cuMemUnmap(alias, 2 * kPage), kInvalidValue);
  EXPECT_EQ(cuMemAddressFree(page, 4 * kPage), kInvalidValue);
  EXPECT_OK(cuMemRelease(large));
  EXPECT_EQ(Live().mappings, 3U);
}

TEST_F(MemoryTest, ReleaseTakesEffectAtTheLastUnmap) {
  EXPECT_OK(Read(a, page));
  EXPECT_OK(cuMemRelease(frame));
  EXPECT_OK(cuMemUnmap(alias, kPage));
  EXPECT_EQ(DeviceBytes(), 2 * kPage);
  EXPECT_OK(cuStreamSynchronize(a));
  EXPECT_OK(cuMemUnmap(page, kPage));
  EXPECT_EQ(DeviceBytes(), kPage);
  EXPECT_EQ(PeakDeviceBytes(), 2 * kPage);
  ResetPeakDeviceBytes();
  EXPECT_EQ(PeakDeviceBytes(), kPage);
}

TEST_F(MemoryTest, FreedAddressesAreReused) {
  Pointer first = 0;
  Pointer second = 0;
  EXPECT_OK(cuMemAddressReserve(&first, kPage, 1 << 20, 0, 0));
  EXPECT_EQ(first % (1 << 20), 0U);
  EXPECT_OK(cuMemAddressFree(first, kPage));
  EXPECT_OK(cuMemAddressReserve(&second, kPage, 1 << 20, 0, 0));
  EXPECT_EQ(second, first);
  EXPECT_OK(cuMemAddressFree(second, kPage));
}

TEST_F(MemoryTest, LimitsGiveOutOfMemory) {
  Restart({.memory = 4 * kPage, .address_space = 8 * kPage, .pinnable_bytes = 1 << 20});
  Pointer address = 0;
  void* pinned = nullptr;
  EXPECT_EQ(cuMemAddressReserve(&address, 5 * kPage, 0, 0, 0), kOutOfMemory);
  EXPECT_EQ(cuMemHostAlloc(&pinned, 1 << 20, 0), kOutOfMemory);
  EXPECT_FALSE(SetForeignBytes(3 * kPage));
  EXPECT_TRUE(SetForeignBytes(kPage));
  size_t free = 0;
  EXPECT_OK(cuMemGetInfo(&free, nullptr));
  EXPECT_EQ(free, kPage);
  EXPECT_EQ(cuMemAlloc(&address, 2 * kPage), kOutOfMemory);
  EXPECT_TRUE(SetForeignBytes(0));
  EXPECT_OK(cuMemAlloc(&address, 2 * kPage));
  EXPECT_OK(cuMemFree(address));
  EXPECT_EQ(DeviceWideWaits(), 1U);
}

TEST_F(MemoryTest, HugeAllocationHoldsGarbageToItsEnd) {
  constexpr size_t kSize = 15ULL << 30;
  Pointer address = 0;
  ASSERT_EQ(cuMemAlloc(&address, kSize), kSuccess);
  const Bytes garbage = OnDevice(address + kSize - 64, 64);
  EXPECT_NE(garbage, Bytes(64, 0));
  EXPECT_EQ(OnDevice(address + kSize - 64, 64), garbage);
}

TEST_F(MemoryTest, KernelSumsOddRangesAcrossMappingsAndOnTheHost) {
  constexpr size_t kSize = kPage + 101;
  EXPECT_OK(Write(a, page + 3, kSize));
  EXPECT_OK(Read(a, page + 3, kSize));
  EXPECT_OK(cuStreamSynchronize(a));
  EXPECT_EQ(Sum(), ExpectedChecksum(host, kSize));

  Pointer in_place = 0;
  EXPECT_OK(cuMemHostGetDevicePointer(&in_place, host + 5, 0));
  EXPECT_OK(Read(a, in_place, kHostBytes - 5));
  EXPECT_OK(cuStreamSynchronize(a));
  EXPECT_EQ(Sum(), ExpectedChecksum(host + 5, kHostBytes - 5));
}

TEST_F(MemoryTest, PokeShowsThroughAnAlias) {
  const Bytes bytes{1, 2, 3};
  EXPECT_TRUE(Poke(page + 9, bytes.data(), bytes.size()));
  EXPECT_EQ(OnDevice(alias + 9, bytes.size()), bytes);
  EXPECT_FALSE(Poke(hole - 1, bytes.data(), bytes.size()));
}

TEST_F(MemoryTest, PageableUploadIsStagedAndPageableDownloadWaits) {
  Bytes bytes(100, 1);
  EXPECT_OK(cuMemcpyHtoDAsync(page, bytes.data(), bytes.size(), a));
  EXPECT_EQ(PendingOperations(), 1U);
  bytes.assign(100, 2);
  EXPECT_OK(cuMemcpyDtoHAsync(bytes.data(), page, bytes.size(), a));
  EXPECT_EQ(bytes, Bytes(100, 1));
}

TEST_F(MemoryTest, RegistrationsNeitherOverlapNorJoin) {
  Bytes bytes(2 * kPage);
  unsigned char* second = bytes.data() + kPage;
  EXPECT_OK(cuMemHostRegister(second, kPage, 0));
  EXPECT_EQ(cuMemHostRegister(bytes.data(), kPage + 1, 0), kAlreadyRegistered);
  EXPECT_OK(cuMemHostRegister(bytes.data(), kPage, 0));
  EXPECT_EQ(Live().registered_bytes, 2 * kPage);
  EXPECT_EQ(cuMemcpyHtoDAsync(page, second - 1, 2, a), kInvalidValue);

  int attributes[] = {kPointerMemoryType, kPointerRangeStart, kPointerRangeSize};
  unsigned type = 0;
  void* start = nullptr;
  size_t size = 0;
  void* values[] = {&type, static_cast<void*>(&start), &size};
  const auto inside = reinterpret_cast<uintptr_t>(second + 1);
  EXPECT_OK(cuPointerGetAttributes(3, attributes, values, inside));
  EXPECT_EQ(std::tuple(type, start, size), std::tuple(kMemoryTypeHost, second, kPage));

  EXPECT_OK(cuMemHostUnregister(bytes.data()));
  EXPECT_OK(cuMemHostUnregister(second));
  EXPECT_EQ(cuMemHostUnregister(second), kNotRegistered);
  EXPECT_EQ(DeviceWideWaits(), 2U);
  EXPECT_OK(cuPointerGetAttributes(3, attributes, values, inside));
  EXPECT_EQ(type, 0U);
}

TEST_F(MemoryTest, ReadOnlyRegistrationCanBeAbsent) {
  Restart({.read_only_registration = false});
  int present = 1;
  EXPECT_OK(cuDeviceGetAttribute(&present, kAttributeReadOnlyRegistration, 0));
  EXPECT_EQ(present, 0);
  EXPECT_EQ(cuMemHostRegister(&present, sizeof(present), kHostRegisterReadOnly), kNotSupported);
}

}  // namespace
}  // namespace libpager::sim
