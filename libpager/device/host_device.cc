#include "libpager/device/host_device.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <map>

#include "libpager/base/background.h"
#include "libpager/base/error.h"
#include "libpager/device/codec_on_host.h"
#include "libpager/os/aliasable_memory.h"
#include "libpager/os/host_memory.h"
#include "libpager/os/mapping.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

// As of its latest record.
struct HostEvent {
  std::shared_future<Clock::time_point> reached;  // Empty if that was at once.
  Clock::time_point recorded;

  Clock::time_point time() const { return reached.valid() ? reached.get() : recorded; }
};

HostEvent& Resolve(Event event) { return *reinterpret_cast<HostEvent*>(event); }
std::byte* Resolve(Address address) { return reinterpret_cast<std::byte*>(address); }

// As on a GPU, a stream belongs to the process, and every pager can use it.
class Streams {
 public:
  static Streams& Get() {
    static auto* const streams = new Streams;  // Never destroyed: work may be in flight at exit.
    return *streams;
  }

  Stream Create() {
    const Lock lock(mutex_);
    const Stream stream{++created_};
    threads_[stream] = std::make_shared<Background>();
    return stream;
  }

  std::shared_ptr<Background> Remove(Stream stream) {
    const Lock lock(mutex_);
    return std::move(threads_.extract(stream).mapped());
  }

  Background& Find(Stream stream) {
    const Lock lock(mutex_);
    const auto found = threads_.find(stream);
    if (found == threads_.end()) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "on the host device, the stream must be NULL");
    }
    return *found->second;
  }

 private:
  Mutex mutex_;
  uintptr_t created_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<Stream, std::shared_ptr<Background>> threads_ ABSL_GUARDED_BY(mutex_);
};

class HostDevice final : public Device {
 public:
  HostDevice(std::string description, std::optional<MemoryPath> path) {
    constexpr const char* kNoAliases = "this system cannot map memory into reserved addresses";
    if (memory_ == nullptr && path.value_or(MemoryPath::kPlain) != MemoryPath::kPlain) {
      Fail(PAGER_ERROR_UNSUPPORTED, "the {} memory path was asked for, and does not work here: {}",
           NameOf(*path), kNoAliases);
    }
    const char* reason = memory_ == nullptr ? kNoAliases : "";
    info_ = {.name = "host",
             .description = std::move(description),
             .granularity = SystemPageBytes(),
             .is_host = true,
             .path = path.value_or(memory_ == nullptr ? MemoryPath::kPlain : MemoryPath::kAliased),
             .path_reason = path ? "it was asked for" : reason};
  }

  DeviceMemory ReadMemory() override {
    const HostMemory memory = ReadHostMemory();
    return {memory.available, std::max(memory.total, memory.available)};
  }

  Address Reserve(Bytes bytes) override {
    return reinterpret_cast<Address>(memory_->Reserve(bytes));
  }

  void Unreserve(Address address, Bytes bytes) noexcept override {
    ReleaseAddresses(Resolve(address), bytes);
  }

  Memory Create(Bytes bytes) override {
    const Bytes offset = next_offset_.fetch_add(bytes);
    memory_->Allocate(offset, bytes);
    Meter(bytes, 0);
    return Memory{offset};
  }

  void Release(Memory memory, Bytes bytes) override {
    memory_->Free(static_cast<Bytes>(memory), bytes);
    Meter(0, bytes);
  }

  void Map(Address address, Memory memory, Bytes bytes) override {
    memory_->Map(Resolve(address), static_cast<Bytes>(memory), bytes);
  }

  void Unmap(Address address, Bytes bytes) override { memory_->Unmap(Resolve(address), bytes); }

  bool StartSharing() override { return info_.path != MemoryPath::kPlain; }

  // A copy, since a descriptor for every frame would be more than a process may have.
  Descriptor Export(Memory /*memory*/, Address address, Bytes bytes) override {
    return memory_->Export({Resolve(address), bytes});
  }

  void MapShared(Address address, const Descriptor& exported, Bytes bytes) override {
    memory_->MapExported(Resolve(address), exported, bytes);
  }

  Address Allocate(Bytes bytes) override {
    const auto address = reinterpret_cast<Address>(AllocateMemory(bytes));
    Meter(bytes, 0);
    return address;
  }

  void Free(Address address, Bytes bytes) noexcept override {
    Unreserve(address, bytes);
    Meter(0, bytes);
  }

  // Aligned as a driver's is, which direct I/O needs.
  std::byte* AllocatePinned(Bytes bytes) override {
    return static_cast<std::byte*>(operator new(bytes, std::align_val_t{SystemPageBytes()}));
  }

  void FreePinned(std::byte* memory) noexcept override {
    operator delete(memory, std::align_val_t{SystemPageBytes()});
  }

  void Register(std::byte* /*read_only_mapping*/, Bytes /*bytes*/) override {
    Fail(PAGER_ERROR_UNSUPPORTED, "the host device does not read through file mappings");
  }

  void Unregister(std::byte* /*mapping*/) noexcept override {}
  Address AddressOfPinned(std::byte* memory) override { return reinterpret_cast<Address>(memory); }
  bool IsPinned(const std::byte* /*memory*/, Bytes /*bytes*/) override { return false; }

  Stream CreateStream(NullStream /*null_stream*/) override { return Streams::Get().Create(); }

  void DestroyStream(Stream stream) noexcept override {
    undertaker_.Post([finishing = Streams::Get().Remove(stream)] {});
  }

  uint64_t StreamId(Stream stream) override { return static_cast<uint64_t>(stream); }

  bool IsCapturing(Stream stream) override {
    if (stream != Stream::kNull) Streams::Get().Find(stream);
    return false;
  }

  void Call(Stream stream, std::function<void()> work) override {
    if (stream == Stream::kNull) return work();
    Streams::Get().Find(stream).Post(std::move(work));
  }

  Event CreateEvent() override { return Event{reinterpret_cast<uintptr_t>(new HostEvent)}; }
  Event CreateTimer() override { return CreateEvent(); }
  void DestroyEvent(Event event) noexcept override { delete &Resolve(event); }

  void Record(Event event, Stream stream) override {
    HostEvent record{.recorded = Clock::now()};
    if (stream != Stream::kNull) {
      auto promise = std::make_shared<std::promise<Clock::time_point>>();
      record.reached = promise->get_future();
      Call(stream, [promise] { promise->set_value(Clock::now()); });
    }
    Resolve(event) = std::move(record);
  }

  bool Query(Event event) override {
    const auto& record = Resolve(event).reached;
    return !record.valid() || record.wait_for(Seconds(0)) == std::future_status::ready;
  }

  Seconds Elapsed(Event start, Event end) override {
    return Resolve(end).time() - Resolve(start).time();
  }

  void StreamWait(Stream stream, Event event) override {
    if (!Query(event)) Call(stream, [record = Resolve(event)] { record.reached.wait(); });
  }

  void Upload(Stream stream, Address to, const std::byte* from, Bytes bytes) override {
    Call(stream, [=] { std::memcpy(Resolve(to), from, bytes); });
  }

  void Download(Stream stream, std::byte* to, Address from, Bytes bytes) override {
    Call(stream, [=] { std::memcpy(to, Resolve(from), bytes); });
  }

  void Copy(Stream stream, Address to, Address from, Bytes bytes) override {
    Upload(stream, to, Resolve(from), bytes);
  }

  void LaunchExperts(Stream /*stream*/, ExpertKernel /*kernel*/,
                     const ExpertJob& /*job*/) override {
    Fail(PAGER_ERROR_INTERNAL, "the host device has no kernels for experts");
  }

  void LoadKernels() override {}

  void LaunchCodec(Stream stream, Codec kernel, const CodecJob& job) override {
    Call(stream, [kernel, job] { CodecOnHost(job).Run(kernel); });
  }

  void LaunchChecksum(Stream stream, const ChecksumJob& job, uint32_t sum_count) override {
    Call(stream, [job, sum_count] {
      const auto start = Clock::now();
      StayUntil(start + std::chrono::nanoseconds(job.delay_ns));
      auto* sums = reinterpret_cast<ChecksumWord*>(job.sums);
      std::fill_n(sums, sum_count, 0);
      sums[0] = Checksum(Resolve(Address{job.address}), job.bytes);
      StayUntil(start + std::chrono::nanoseconds(job.duration_ns));
    });
  }

 private:
  // Null if there is none. The plain path never calls it.
  const std::unique_ptr<AliasableMemory> memory_ = AliasableMemory::Create();
  std::atomic<Bytes> next_offset_ = 0;  // Offsets are never reused; the gaps cost nothing.
  Background undertaker_;               // Waits for destroyed streams to finish their work.
};

}  // namespace

ChecksumWord Checksum(const std::byte* data, Bytes bytes, uint64_t first_word) {
  constexpr Bytes kWord = sizeof(ChecksumWord);
  const auto term = [&](Bytes index, Bytes size) {
    ChecksumWord word = 0;
    std::memcpy(&word, data + index * kWord, size);
    return ChecksumTerm(word, first_word + index);
  };
  ChecksumWord sum = bytes % kWord != 0 ? term(bytes / kWord, bytes % kWord) : 0;
  for (Bytes index = 0; index < bytes / kWord; ++index) sum += term(index, kWord);
  return sum;
}

void StayUntil(Clock::time_point time) {
  SleepFor(time - Clock::now() - std::chrono::microseconds(100));
  while (Clock::now() < time) std::this_thread::yield();
}

std::unique_ptr<Device> OpenHost(std::string description, std::optional<MemoryPath> path) {
  return std::make_unique<HostDevice>(std::move(description), path);
}

}  // namespace libpager
