#include "libpager/device/host_device.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <map>

#include "libpager/base/error.h"
#include "libpager/device/unpack_on_host.h"
#include "libpager/os/host_memory.h"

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
  std::this_thread::sleep_until(time - std::chrono::microseconds(100));
  while (Clock::now() < time) std::this_thread::yield();
}

HostDevice::HostDevice(std::string description, std::optional<MemoryPath> path) {
  info_ = {.name = "host",
           .description = std::move(description),
           .granularity = SystemPageBytes(),
           .is_host = true,
           .path = path.value_or(MemoryPath::kAliased),
           .path_reason = path ? "it was asked for" : ""};
}

DeviceMemory HostDevice::ReadMemory() {
  const HostMemory memory = ReadHostMemory();
  return {memory.available, std::max(memory.total, memory.available)};
}

Address HostDevice::Reserve(Bytes bytes) {
  return reinterpret_cast<Address>(ReserveAddresses(bytes));
}

void HostDevice::Unreserve(Address address, Bytes bytes) noexcept {
  ReleaseAddresses(Resolve(address), bytes);
}

Memory HostDevice::Create(Bytes bytes) {
  const Bytes offset = next_offset_.fetch_add(bytes);
  memory_.Allocate(offset, bytes);
  Meter(bytes, 0);
  return Memory{offset};
}

void HostDevice::Release(Memory memory, Bytes bytes) {
  memory_.Free(static_cast<Bytes>(memory), bytes);
  Meter(0, bytes);
}

void HostDevice::Map(Address address, Memory memory, Bytes bytes) {
  memory_.Map(Resolve(address), static_cast<Bytes>(memory), bytes);
}

void HostDevice::Unmap(Address address, Bytes bytes) {
  AliasableMemory::Unmap(Resolve(address), bytes);
}

// A copy, since a descriptor for every frame would be more than a process may have.
Descriptor HostDevice::Export(Memory /*memory*/, Address address, Bytes bytes) {
  return CreateConstantMemory("libpager shared", {Resolve(address), bytes});
}

void HostDevice::MapShared(Address address, const Descriptor& exported, Bytes bytes) {
  MapConstantMemory(Resolve(address), exported, bytes);
}

Address HostDevice::Allocate(Bytes bytes) {
  const auto address = reinterpret_cast<Address>(AllocateMemory(bytes));
  Meter(bytes, 0);
  return address;
}

void HostDevice::Free(Address address, Bytes bytes) noexcept {
  Unreserve(address, bytes);
  Meter(0, bytes);
}

// Aligned as a driver's is, which direct I/O needs.
std::byte* HostDevice::AllocatePinned(Bytes bytes) {
  return static_cast<std::byte*>(operator new(bytes, std::align_val_t{SystemPageBytes()}));
}

void HostDevice::FreePinned(std::byte* memory) noexcept {
  operator delete(memory, std::align_val_t{SystemPageBytes()});
}

void HostDevice::Register(std::byte* /*read_only_mapping*/, Bytes /*bytes*/) {
  Fail(PAGER_ERROR_UNSUPPORTED, "the host device does not read through file mappings");
}

Stream HostDevice::CreateStream(NullStream /*null_stream*/) { return Streams::Get().Create(); }

void HostDevice::DestroyStream(Stream stream) noexcept {
  undertaker_.Post([finishing = Streams::Get().Remove(stream)] {});
}

bool HostDevice::IsCapturing(Stream stream) {
  if (stream != Stream::kNull) Streams::Get().Find(stream);
  return false;
}

void HostDevice::Call(Stream stream, std::function<void()> work) {
  if (stream == Stream::kNull) return work();
  Streams::Get().Find(stream).Post(std::move(work));
}

Event HostDevice::CreateEvent() { return Event{reinterpret_cast<uintptr_t>(new HostEvent)}; }

void HostDevice::DestroyEvent(Event event) noexcept { delete &Resolve(event); }

void HostDevice::Record(Event event, Stream stream) {
  HostEvent record{.recorded = Clock::now()};
  if (stream != Stream::kNull) {
    auto promise = std::make_shared<std::promise<Clock::time_point>>();
    record.reached = promise->get_future();
    Call(stream, [promise] { promise->set_value(Clock::now()); });
  }
  Resolve(event) = std::move(record);
}

bool HostDevice::Query(Event event) {
  const auto& record = Resolve(event).reached;
  return !record.valid() || record.wait_for(Seconds(0)) == std::future_status::ready;
}

Seconds HostDevice::Elapsed(Event start, Event end) {
  return Resolve(end).time() - Resolve(start).time();
}

void HostDevice::StreamWait(Stream stream, Event event) {
  if (!Query(event)) Call(stream, [record = Resolve(event)] { record.reached.wait(); });
}

void HostDevice::Upload(Stream stream, Address to, const std::byte* from, Bytes bytes) {
  Call(stream, [=] { std::memcpy(Resolve(to), from, bytes); });
}

void HostDevice::Download(Stream stream, std::byte* to, Address from, Bytes bytes) {
  Call(stream, [=] { std::memcpy(to, Resolve(from), bytes); });
}

void HostDevice::LaunchUnpack(Stream stream, const UnpackJob& job) {
  Call(stream, [job] { UnpackOnHost(job); });
}

void HostDevice::LaunchChecksum(Stream stream, const ChecksumJob& job, uint32_t sum_count) {
  Call(stream, [job, sum_count] {
    const auto start = Clock::now();
    StayUntil(start + std::chrono::nanoseconds(job.delay_ns));
    auto* sums = reinterpret_cast<ChecksumWord*>(job.sums);
    std::fill_n(sums, sum_count, 0);
    sums[0] = Checksum(Resolve(Address{job.address}), job.bytes);
    StayUntil(start + std::chrono::nanoseconds(job.duration_ns));
  });
}

}  // namespace libpager
