#pragma once

#include <functional>

#include "libpager/base/background.h"
#include "libpager/device/device.h"
#include "libpager/os/mapping.h"

namespace libpager {

// Pages in RAM, for CPU engines. Streams are threads, and the null stream is the calling thread.
class HostDevice final : public Device {
 public:
  HostDevice(std::string description, std::optional<MemoryPath> path);

  DeviceMemory ReadMemory() override;
  Address Reserve(Bytes bytes) override;
  void Unreserve(Address address, Bytes bytes) noexcept override;
  Memory Create(Bytes bytes) override;
  void Release(Memory memory, Bytes bytes) override;
  void Map(Address address, Memory memory, Bytes bytes) override;
  void Unmap(Address address, Bytes bytes) override;
  bool StartSharing() override { return info_.path != MemoryPath::kPlain; }
  Descriptor Export(Memory /*memory*/, Address address, Bytes bytes) override;
  void MapShared(Address address, const Descriptor& exported, Bytes bytes) override;
  Address Allocate(Bytes bytes) override;
  void Free(Address address, Bytes bytes) noexcept override;

  std::byte* AllocatePinned(Bytes bytes) override;
  void FreePinned(std::byte* memory) noexcept override;
  void Register(std::byte* read_only_mapping, Bytes bytes) override;
  void Unregister(std::byte* /*mapping*/) noexcept override {}
  Address AddressOfPinned(std::byte* memory) override { return reinterpret_cast<Address>(memory); }
  bool IsPinned(const std::byte* /*memory*/, Bytes /*bytes*/) override { return false; }

  Stream CreateStream(NullStream /*null_stream*/) override;
  void DestroyStream(Stream stream) noexcept override;
  std::optional<uint64_t> StreamId(Stream stream) override { return static_cast<uint64_t>(stream); }
  bool IsCapturing(Stream stream) override;

  Event CreateEvent() override;
  Event CreateTimer() override { return CreateEvent(); }
  Seconds Elapsed(Event start, Event end) override;
  void DestroyEvent(Event event) noexcept override;
  void Record(Event event, Stream stream) override;
  bool Query(Event event) override;
  void StreamWait(Stream stream, Event event) override;

  void Call(Stream stream, std::function<void()> work) override;
  void Upload(Stream stream, Address to, const std::byte* from, Bytes bytes) override;
  void Download(Stream stream, std::byte* to, Address from, Bytes bytes) override;
  void LoadKernels() override {}
  void LaunchChecksum(Stream stream, const ChecksumJob& job, uint32_t sum_count) override;
  void LaunchUnpack(Stream stream, const UnpackJob& job) override;

 private:
  AliasableMemory memory_;
  std::atomic<Bytes> next_offset_ = 0;  // Offsets are never reused; the gaps cost nothing.
  Background undertaker_;               // Waits for destroyed streams to finish their work.
};

// Returns at `time`, which sleeping alone would overshoot by more than a small weight's whole time.
void StayUntil(Clock::time_point time);

// The checksum of bytes in host memory that lie `first_word` words into what is being summed.
ChecksumWord Checksum(const std::byte* data, Bytes bytes, uint64_t first_word = 0);

}  // namespace libpager
