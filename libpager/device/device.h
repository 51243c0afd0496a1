#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "libpager/base/options.h"
#include "libpager/base/units.h"
#include "libpager/device/checksum.h"
#include "libpager/device/expert_slots.h"
#include "libpager/os/descriptor.h"
#include "libpager/os/video_adapter.h"

namespace libpager {

using Address = uint64_t;
enum class Stream : uintptr_t { kNull = 0 };
enum class Event : uintptr_t {};
enum class Memory : uint64_t {};

inline constexpr uint64_t kUnknownStream = ~uint64_t{0};

// Whether a new stream and the null stream wait for each other.
enum class NullStream { kIndependent, kOrdered };

// The least that the self-test saw each take, for one granule.
struct MappingTimes {
  Seconds map{};
  Seconds first_use{};           // A small copy to a fresh mapping, and back.
  std::optional<Seconds> alias;  // A second mapping of the same memory.
  Seconds unmap{};
};

// What was found of a GPU under WDDM when it was opened, for people.
struct WddmFindings {
  std::optional<VideoMemory> memory;
  std::optional<VideoMemory> pinned;
  std::string why_no_budget;  // Then the driver's count of free memory is followed.
  Bytes drivers_free = 0;
  Seconds read_time{};  // Of ReadMemory.
  std::optional<bool> schedules_in_hardware;
  std::optional<MappingTimes> times;
};

struct DeviceInfo {
  std::string name;         // "host", "cuda:N" or "hip:N".
  std::string description;  // For people.
  Bytes granularity = 0;    // Of its memory.
  bool is_host = false;     // The CPU can write its memory.
  bool is_unified = false;  // A GPU whose memory is the host's RAM.
  bool registers_files = false;
  bool shares_budget = false;  // With the program's other allocations, through the preloaded shim.
  int ordinal = 0;
  std::string uuid;  // Of a GPU. Unlike its number, it is the same in every process.
  MemoryPath path = MemoryPath::kAliased;
  std::string path_reason;  // Why it is not the best one.
  Seconds self_test_time{};
  Bytes margin = 0;                  // Of its free memory, to be left whatever the budget.
  std::optional<Bytes> pinning_cap;  // The most that a pinning budget may be.
  std::optional<WddmFindings> wddm;
};

struct DeviceMemory {
  Bytes free = 0;
  Bytes total = 0;
  // What has to be given back before any is free. Under the preloaded shim, it is what the
  // program's waiting allocations lack, and under WDDM what the process holds above its budget.
  Bytes owed = 0;
};

// What paging needs of a device. Every method is thread-safe, leaves the thread's current context
// as it was, and has no effect if it throws. None waits for the device unless it says so.
class Device {
 public:
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  virtual DeviceMemory ReadMemory() = 0;

  // Once lost, a device fails every call at once, except those that give resources back.
  bool lost() const { return lost_.load(std::memory_order_acquire); }
  void ThrowIfLost() const {
    if (lost()) ThrowLoss();
  }

  // From now on `meter`, unless it is null, follows the memory that is created and allocated.
  void SetMeter(std::atomic<uint64_t>* meter) { meter_ = meter; }

  // Each thread that the library starts calls this first.
  virtual void AdoptThread() noexcept {}

  // Unmap and Release are not stream-ordered: the work that uses the memory must have finished.
  virtual Address Reserve(Bytes bytes) = 0;
  virtual void Unreserve(Address address, Bytes bytes) noexcept = 0;
  virtual Memory Create(Bytes bytes) = 0;
  virtual void Release(Memory memory, Bytes bytes) = 0;
  virtual void Map(Address address, Memory memory, Bytes bytes) = 0;
  virtual void Unmap(Address address, Bytes bytes) = 0;

  // Whether memory that is created from now on can be exported. Not thread-safe.
  virtual bool StartSharing() = 0;
  // For other processes. It lasts until the descriptor is closed and every MapShared is unmapped.
  // The memory is mapped at `address`, and must not be written again.
  virtual Descriptor Export(Memory memory, Address address, Bytes bytes) = 0;
  // To read only. The meter does not count it.
  virtual void MapShared(Address address, const Descriptor& exported, Bytes bytes) = 0;

  // Memory at an address of the driver's choice, which suits any tensor only if it is a granule or
  // more. Free waits until the whole device is idle.
  virtual Address Allocate(Bytes bytes) = 0;
  virtual void Free(Address address, Bytes bytes) noexcept = 0;

  // Host memory that the device can copy from and read. FreePinned and Unregister wait until the
  // whole device is idle.
  virtual std::byte* AllocatePinned(Bytes bytes) = 0;
  virtual void FreePinned(std::byte* memory) noexcept = 0;
  virtual void Register(std::byte* read_only_mapping, Bytes bytes) = 0;
  virtual void Unregister(std::byte* mapping) noexcept = 0;
  virtual Address AddressOfPinned(std::byte* memory) = 0;
  virtual bool IsPinned(const std::byte* memory, Bytes bytes) = 0;

  // Work queued on a stream still runs after the stream is destroyed.
  virtual Stream CreateStream(NullStream null_stream) = 0;
  virtual void DestroyStream(Stream stream) noexcept = 0;
  // Unlike its handle, never reused. Old drivers give kUnknownStream.
  virtual uint64_t StreamId(Stream stream) = 0;
  // Whether work queued on it goes into a graph instead of running. Throws if it is no stream.
  virtual bool IsCapturing(Stream stream) = 0;

  virtual Event CreateEvent() = 0;
  // An event that also notes the time. Elapsed needs two of them, both complete.
  virtual Event CreateTimer() = 0;
  virtual Seconds Elapsed(Event start, Event end) = 0;
  virtual void DestroyEvent(Event event) noexcept = 0;
  // The work before it then runs with no further call, so the event can be waited for.
  virtual void Record(Event event, Stream stream) = 0;
  virtual bool Query(Event event) = 0;
  // On the host's null stream, which is the calling thread, this blocks.
  virtual void StreamWait(Stream stream, Event event) = 0;

  // Calls `work` in its turn. It must not use the device, and on a lost one it may never run.
  virtual void Call(Stream stream, std::function<void()> work) = 0;

  // Unless the host side is pinned memory, these may wait for the stream.
  virtual void Upload(Stream stream, Address to, const std::byte* from, Bytes bytes) = 0;
  virtual void Download(Stream stream, std::byte* to, Address from, Bytes bytes) = 0;
  virtual void Copy(Stream stream, Address to, Address from, Bytes bytes) = 0;

  // Loads the device code, which may wait for the device. Throws if it cannot run here.
  virtual void LoadKernels() = 0;
  // The tools' consumer. It writes `sum_count` words at job.sums.
  virtual void LaunchChecksum(Stream stream, const ChecksumJob& job, uint32_t sum_count) = 0;
  virtual void LaunchCodec(Stream stream, Codec kernel, const CodecJob& job) = 0;
  // Only a GPU has these.
  virtual void LaunchExperts(Stream stream, ExpertKernel kernel, const ExpertJob& job) = 0;

 protected:
  // Only for errors after which the device runs nothing more: its memory is then released at once.
  [[noreturn]] void Lose(const std::string& cause);

  void Meter(Bytes added, Bytes removed) {
    if (std::atomic<uint64_t>* meter = meter_) *meter += added - removed;
  }

  DeviceInfo info_;

 private:
  [[noreturn]] void ThrowLoss() const;

  std::atomic<std::atomic<uint64_t>*> meter_ = nullptr;
  std::atomic<bool> lost_ = false;
  mutable Mutex loss_mutex_;
  std::string loss_cause_ ABSL_GUARDED_BY(loss_mutex_);
};

// A stream that is destroyed with its owner.
class OwnedStream {
 public:
  explicit OwnedStream(Device& device, NullStream null_stream = NullStream::kIndependent)
      : device_(device), stream_(device.CreateStream(null_stream)) {}
  ~OwnedStream() { device_.DestroyStream(stream_); }
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;

  Stream get() const { return stream_; }

 private:
  Device& device_;
  Stream stream_;
};

}  // namespace libpager
