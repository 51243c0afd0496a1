#include "libpager/device/gpu_device.h"

#include <absl/cleanup/cleanup.h>

#include <array>
#include <map>

#include "libpager/base/error.h"
#include "libpager/device/self_test.h"
#include "libpager/device/unified.h"
#include "libpager/device/wddm.h"
#include "libpager/os/clock.h"
#include "libpager/os/mapping.h"
#include "libpager/os/preload_services.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

using namespace gpu;

constexpr Bytes kUsualGranularity = 2 * kMiB;
constexpr Bytes kLeastAlignment = 4096;  // The most that a tensor may ask for.
constexpr Bytes kLeastToRegister = 8 * kMiB;
constexpr int kNotReadyRetries = 5;
constexpr Stream kLastDefaultStream{2};  // Up to here, a handle means one of the current context.

StreamHandle Handle(Stream stream) { return reinterpret_cast<StreamHandle>(stream); }
EventHandle Handle(Event event) { return reinterpret_cast<EventHandle>(event); }

// PAGER_CALL throws on failure, PAGER_TRY returns the result, and PAGER_GIVE_BACK only logs.
// PAGER_QUEUE is PAGER_CALL for what only adds to a stream, which any capture allows.
#define PAGER_BIND(name, ...) [&] { return driver_->name(__VA_ARGS__); }
#define PAGER_TRY(name, ...) Try(Relaxed(PAGER_BIND(name, __VA_ARGS__)))
#define PAGER_CALL(name, ...) Check(PAGER_TRY(name, __VA_ARGS__))
#define PAGER_QUEUE(name, ...) Check(Try(PAGER_BIND(name, __VA_ARGS__)))
#define PAGER_GIVE_BACK(name, ...) GiveBack(PAGER_BIND(name, __VA_ARGS__))

class GpuDevice final : public Device {
  // While any thread captures a graph in global mode, a query or an allocation would fail, and end
  // that capture. No graph depends on ours.
  template <typename Call>
  auto Relaxed(Call call) const {
    return [this, call] {
      int mode = kCaptureModeRelaxed;
      const auto exchange = PAGER_BIND(cuThreadExchangeStreamCaptureMode, &mode);
      const bool changed = exchange().result == kSuccess && mode != kCaptureModeRelaxed;
      const Outcome outcome = call();
      if (changed) Insist(exchange);
      return outcome;
    };
  }

 public:
  GpuDevice(std::unique_ptr<Driver> driver, std::optional<int> ordinal, const Options& options,
            Log& log)
      : log_(log), driver_(std::move(driver)) {
    const int device = driver_->Bind(ordinal, options.context);
    claims_ = driver_->ReadClaims();
    properties_ = {.type = kAllocationPinned, .location = {kLocationDevice, device}};
    if (const std::optional<wddm::Luid> luid = driver_->AdapterOf(device))
      wddm_ = std::make_unique<Wddm>(driver_->library(), *luid, ReadDriversMemory());
    std::array<char, 256> model{};
    PAGER_CALL(cuDeviceGetName, model.data(), static_cast<int>(model.size()) - 1, device);
    const bool unified = options.unified.value_or(SharesRam());
    info_ = {.name = Format("{}:{}", driver_->name(), device),
             .description = model.data(),
             .granularity = ReadGranularity(),
             .is_unified = unified,
             // On unified memory, a file that is locked in RAM is a second copy of the model.
             .registers_files = claims_.registers_files &&
                                options.registration.value_or(wddm_ == nullptr) && !unified,
             .ordinal = device,
             .uuid = driver_->UuidOf(device)};
    if (wddm_ != nullptr) NoteWddm();
    const auto start = Clock::now();
    PathChoice choice = ChooseMemoryPath(*this, claims_, options);
    info_.self_test_time = Clock::now() - start;
    info_.path = choice.path;
    if (info_.wddm) info_.wddm->times = choice.times;
    info_.path_reason = std::move(choice.reason);
    // Only now, since the self-test must see the driver's own count of memory.
    if (options.joins_shim) shim_ = FindPreloadServices();
    info_.shares_budget = shim_ != nullptr;
    if (info_.path == MemoryPath::kAliased) return;
    log.Write(choice.found_fault ? PAGER_LOG_WARNING : PAGER_LOG_INFO,
              Format("{} takes the {} memory path: {}", info_.name, NameOf(info_.path),
                     info_.path_reason));
  }

  ~GpuDevice() override {
    const Lock lock(module_mutex_);
    const Module module = module_;
    if (module != nullptr) PAGER_GIVE_BACK(cuModuleUnload, module);
  }

  // Our calls must not count as breaking a capture that another thread has begun.
  void AdoptThread() noexcept override {
    driver_->Enter();
    int mode = kCaptureModeRelaxed;
    Insist(PAGER_BIND(cuThreadExchangeStreamCaptureMode, &mode));
  }

  DeviceMemory ReadMemory() override {
    ThrowIfLost();
    const std::optional<DeviceMemory> budgeted =
        wddm_ != nullptr ? wddm_->ReadMemory() : std::nullopt;
    DeviceMemory memory = budgeted ? *budgeted : ReadDriversMemory();
    const Bytes owed = memory.owed;
    if (info_.is_unified)
      memory = UnifiedMemory(memory, ReadHostMemory(), claims_.counts_page_cache && !budgeted);
    PreloadServices::Memory granted{.total = memory.total, .free = memory.free};
    if (shim_ != nullptr) shim_->limit(driver_->name(), info_.ordinal, &granted);
    return {granted.free, granted.total, granted.owed + owed};
  }

  Address Reserve(Bytes bytes) override {
    Pointer address = 0;
    const Outcome outcome = PAGER_TRY(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    if (outcome.result == kOutOfMemory) {
      Fail(PAGER_ERROR_OUT_OF_ADDRESSES, "{} has no free range of {} of addresses", info_.name,
           FormatSize(bytes));
    }
    Check(outcome);
    return address;
  }

  void Unreserve(Address address, Bytes bytes) noexcept override {
    PAGER_GIVE_BACK(cuMemAddressFree, address, bytes);
  }

  Memory Create(Bytes bytes) override {
    MemoryHandle handle = 0;
    Charged(bytes, [&] { CheckRoom(PAGER_TRY(cuMemCreate, &handle, bytes, &properties_, 0)); });
    return Memory{handle};
  }

  void Release(Memory memory, Bytes bytes) override {
    CheckUnlessLost(PAGER_BIND(cuMemRelease, static_cast<MemoryHandle>(memory)));
    Refund(bytes);
  }

  void Map(Address address, Memory memory, Bytes bytes) override {
    Map(address, static_cast<MemoryHandle>(memory), bytes, kAccessReadWrite);
  }

  void Unmap(Address address, Bytes bytes) override {
    CheckUnlessLost(PAGER_BIND(cuMemUnmap, address, bytes));
  }

  bool StartSharing() override {
    if (!claims_.shares_memory || info_.path == MemoryPath::kPlain) return false;
    properties_.handle_types = kShareByDescriptor;
    return true;
  }

  Descriptor Export(Memory memory, Address /*address*/, Bytes /*bytes*/) override {
    int descriptor = -1;
    PAGER_CALL(cuMemExportToShareableHandle, &descriptor, static_cast<MemoryHandle>(memory),
               kShareByDescriptor, 0);
    return Descriptor(descriptor);
  }

  // The mapping alone keeps the memory.
  void MapShared(Address address, const Descriptor& exported, Bytes bytes) override {
    MemoryHandle handle = 0;
    PAGER_CALL(cuMemImportFromShareableHandle, &handle,
               reinterpret_cast<void*>(intptr_t{exported.get()}), kShareByDescriptor);
    const absl::Cleanup release = [&] { PAGER_GIVE_BACK(cuMemRelease, handle); };
    Map(address, handle, bytes, kAccessRead);
  }

  Address Allocate(Bytes bytes) override {
    Pointer address = 0;
    Charged(bytes, [&] { CheckRoom(PAGER_TRY(cuMemAlloc, &address, bytes)); });
    if (address % kLeastAlignment == 0 || bytes < info_.granularity) return address;
    Free(address, bytes);
    Fail(PAGER_ERROR_DEVICE, "{} gave {} at an address that is not aligned", info_.name,
         FormatSize(bytes));
  }

  void Free(Address address, Bytes bytes) noexcept override {
    PAGER_GIVE_BACK(cuMemFree, address);
    Refund(bytes);
  }

  // The driver holds up its other calls while it pins. It takes a tenth of the time for memory that
  // has been touched.
  std::byte* AllocatePinned(Bytes bytes) override {
    const std::unique_lock turn = Admit(wddm::Segment::kNonLocal, bytes);
    if (bytes >= kLeastToRegister && claims_.registers_memory && !info_.is_unified) {
      const PinnableRegion region(bytes);
      const Lock lock(regions_mutex_);
      absl::Cleanup forget = [&, added = regions_.emplace(region.data(), region).first] {
        regions_.erase(added);
      };
      PAGER_CALL(cuMemHostRegister, region.data(), bytes, kHostDeviceMap);
      std::move(forget).Cancel();
      return region.data();
    }
    void* memory = nullptr;
    PAGER_CALL(cuMemHostAlloc, &memory, bytes, kHostDeviceMap);
    return static_cast<std::byte*>(memory);
  }

  void FreePinned(std::byte* memory) noexcept override {
    std::unique_lock lock(regions_mutex_);
    const auto region = regions_.extract(memory);
    lock.unlock();
    region.empty() ? PAGER_GIVE_BACK(cuMemFreeHost, memory) : Unregister(memory);
  }

  void Register(std::byte* read_only_mapping, Bytes bytes) override {
    const std::unique_lock turn = Admit(wddm::Segment::kNonLocal, bytes);
    PAGER_CALL(cuMemHostRegister, read_only_mapping, bytes, kHostDeviceMap | kHostRegisterReadOnly);
  }

  void Unregister(std::byte* mapping) noexcept override {
    PAGER_GIVE_BACK(cuMemHostUnregister, mapping);
  }

  Address AddressOfPinned(std::byte* memory) override {
    Pointer address = 0;
    PAGER_CALL(cuMemHostGetDevicePointer, &address, memory, 0);
    return address;
  }

  bool IsPinned(const std::byte* memory, Bytes bytes) override {
    unsigned type = 0;
    Pointer start = 0;
    size_t size = 0;
    std::array names{kPointerMemoryType, kPointerRangeStart, kPointerRangeSize};
    std::array<void*, names.size()> values{&type, &start, &size};
    const auto address = reinterpret_cast<Pointer>(memory);
    PAGER_CALL(cuPointerGetAttributes, names.size(), names.data(), values.data(), address);
    if (type != 0 && type != claims_.memory_type_host) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "a tensor's source must be host memory");
    }
    // Before HIP 6, only the range tells pinned memory from unknown memory.
    return type == claims_.memory_type_host && start <= address && address + bytes <= start + size;
  }

  Stream CreateStream(NullStream null_stream) override {
    StreamHandle stream = nullptr;
    PAGER_CALL(cuStreamCreate, &stream,
               null_stream == NullStream::kOrdered ? 0 : kStreamNonBlocking);
    return Stream{reinterpret_cast<uintptr_t>(stream)};
  }

  void DestroyStream(Stream stream) noexcept override {
    PAGER_GIVE_BACK(cuStreamDestroy, Handle(stream));
  }

  uint64_t StreamId(Stream stream) override {
    if (driver_->cuStreamGetId.function == nullptr) return kUnknownStream;
    unsigned long long id = 0;
    const Outcome outcome = TryOn(stream, PAGER_BIND(cuStreamGetId, Handle(stream), &id));
    return outcome.result == kSuccess ? id : kUnknownStream;
  }

  bool IsCapturing(Stream stream) override {
    if (stream == Stream::kNull) return false;  // The driver does not capture it.
    int status = kCaptureStatusNone;
    Check(TryOn(stream, PAGER_BIND(cuStreamIsCapturing, Handle(stream), &status)));
    return status != kCaptureStatusNone;
  }

  Event CreateEvent() override { return CreateEvent(kEventDisableTiming); }
  Event CreateTimer() override { return CreateEvent(0); }

  Seconds Elapsed(Event start, Event end) override {
    float milliseconds = 0;
    PAGER_CALL(cuEventElapsedTime, &milliseconds, Handle(start), Handle(end));
    return Seconds(milliseconds / 1e3);
  }

  void DestroyEvent(Event event) noexcept override {
    PAGER_GIVE_BACK(cuEventDestroy, Handle(event));
  }

  void Record(Event event, Stream stream) override {
    Check(TryOn(stream, PAGER_BIND(cuEventRecord, Handle(event), Handle(stream))));
    if (wddm_ != nullptr) Flush(stream);
  }

  bool Query(Event event) override {
    const Outcome outcome = PAGER_TRY(cuEventQuery, Handle(event));
    if (outcome.result == kNotReady) return false;
    Check(outcome);
    return true;
  }

  void StreamWait(Stream stream, Event event) override {
    PAGER_QUEUE(cuStreamWaitEvent, Handle(stream), Handle(event), 0);
  }

  void Call(Stream stream, std::function<void()> work) override {
    using Work = std::function<void()>;
    const StreamCallback run = [](StreamHandle, Result result, void* argument) {
      const std::unique_ptr<Work> owned(static_cast<Work*>(argument));
      if (result == kSuccess) (*owned)();
    };
    auto owned = std::make_unique<Work>(std::move(work));
    PAGER_CALL(cuStreamAddCallback, Handle(stream), run, owned.get(), 0);
    [[maybe_unused]] const Work* const the_drivers = owned.release();
  }

  void Upload(Stream stream, Address to, const std::byte* from, Bytes bytes) override {
    PAGER_QUEUE(cuMemcpyHtoDAsync, to, from, bytes, Handle(stream));
  }

  void Download(Stream stream, std::byte* to, Address from, Bytes bytes) override {
    PAGER_QUEUE(cuMemcpyDtoHAsync, to, from, bytes, Handle(stream));
  }

  void Copy(Stream stream, Address to, Address from, Bytes bytes) override {
    PAGER_QUEUE(cuMemcpyDtoDAsync, to, from, bytes, Handle(stream));
  }

  void LoadKernels() override { Loaded(); }

  void LaunchChecksum(Stream stream, const ChecksumJob& job, uint32_t sum_count) override {
    ChecksumJob argument = job;
    argument.blocks = sum_count;
    void* arguments = &argument;
    const Function kernel = Loaded().checksum;
    PAGER_QUEUE(cuLaunchKernel, kernel, sum_count, 1, 1, kChecksumThreads, 1, 1, 0, Handle(stream),
                &arguments, nullptr);
  }

  void LaunchCodec(Stream stream, Codec which, const CodecJob& job) override {
    CodecJob argument = job;
    void* arguments = &argument;
    const Function kernel = Loaded().codec[static_cast<size_t>(which)];
    PAGER_QUEUE(cuLaunchKernel, kernel, static_cast<unsigned>(job.tiles), 1, 1, kTileLanes, 1, 1, 0,
                Handle(stream), &arguments, nullptr);
  }

  void LaunchExperts(Stream stream, ExpertKernel which, const ExpertJob& job) override {
    ExpertJob argument = job;
    void* arguments = &argument;
    const Function kernel = Loaded().experts[static_cast<size_t>(which)];
    const ExpertKernelShape& shape = kExpertKernels[static_cast<size_t>(which)];
    PAGER_QUEUE(cuLaunchKernel, kernel, shape.blocks, 1, 1, shape.threads, 1, 1, 0, Handle(stream),
                &arguments, nullptr);
  }

 private:
  struct Kernels {
    Function checksum = nullptr;
    std::array<Function, std::size(kCodecKernels)> codec{};
    std::array<Function, std::size(kExpertKernels)> experts{};
  };

  Event CreateEvent(unsigned flags) {
    EventHandle event = nullptr;
    PAGER_CALL(cuEventCreate, &event, flags);
    return Event{reinterpret_cast<uintptr_t>(event)};
  }

  void Map(Address address, MemoryHandle handle, Bytes bytes, int rights) {
    PAGER_CALL(cuMemMap, address, bytes, 0, handle, 0);
    const AccessDescription access{properties_.location, rights};
    try {
      Outcome outcome = PAGER_TRY(cuMemSetAccess, address, bytes, &access, 1);
      for (int retry = 0; outcome.result == kNotReady && retry < kNotReadyRetries; ++retry) {
        SleepFor(std::chrono::microseconds(100 << retry));
        outcome = PAGER_TRY(cuMemSetAccess, address, bytes, &access, 1);
      }
      CheckRoom(outcome);
    } catch (const Error&) {
      PAGER_GIVE_BACK(cuMemUnmap, address, bytes);
      throw;
    }
  }

  DeviceMemory ReadDriversMemory() {
    size_t free = 0;
    size_t total = 0;
    PAGER_CALL(cuMemGetInfo, &free, &total);
    return {free, total};
  }

  bool SharesRam() {
    if (!claims_.is_integrated) return false;
    if (wddm_ != nullptr) return wddm_->IsMostlyRam();
    return AllocatesFromRam(ReadMemory().total, claims_.set_aside);
  }

  void NoteWddm() {
    const auto start = Clock::now();
    info_.margin = WddmMargin(ReadMemory().total);
    const Seconds read_time = Clock::now() - start;
    info_.pinning_cap = wddm_->PinningCap();
    info_.wddm.emplace(wddm_->findings()).read_time = read_time;
  }

  // WDDM keeps a stream's work in a batch until something sends it, as a query of the stream does.
  // All that we queue or wait for ends in an event, and a caller's stream may be gone by the time
  // of the wait, so this follows each record. A query would end a capture, which runs nothing.
  void Flush(Stream stream) {
    if (IsCapturing(stream)) return;
    const Outcome outcome = PAGER_TRY(cuStreamQuery, Handle(stream));
    if (outcome.result != kNotReady) Check(outcome);
  }

  // WDDM refuses nothing that it can move to RAM, so we refuse in its place. Keep the result until
  // the memory is taken, or another thread could be given the same room.
  [[nodiscard]] std::unique_lock<std::mutex> Admit(wddm::Segment segment, Bytes bytes) {
    if (wddm_ == nullptr) return {};
    const bool is_local = segment == wddm::Segment::kLocal;
    std::unique_lock turn(Wddm::TurnToTake(segment));
    const Bytes room = is_local ? ReadMemory().free : wddm_->ReadPinnable();
    if (bytes > room) {
      Fail(PAGER_ERROR_OUT_OF_MEMORY,
           "{} more of {} memory is asked for {}, and Windows leaves this process {}",
           FormatSize(bytes), is_local ? "video" : "pinned", info_.name, FormatSize(room));
    }
    return turn;
  }

  void Charged(Bytes bytes, const auto& take) {
    const std::unique_lock turn = Admit(wddm::Segment::kLocal, bytes);
    if (shim_ != nullptr && !shim_->charge(driver_->name(), info_.ordinal, bytes)) {
      Fail(PAGER_ERROR_OUT_OF_MEMORY, "the preloaded shim's budget has no room for {} more on {}",
           FormatSize(bytes), info_.name);
    }
    Meter(bytes, 0);
    absl::Cleanup undo = [&] { Refund(bytes); };
    take();
    std::move(undo).Cancel();
  }

  void Refund(Bytes bytes) noexcept {
    Meter(0, bytes);
    if (shim_ != nullptr) shim_->refund(driver_->name(), info_.ordinal, bytes);
  }

  // Only a driver with virtual memory need know it.
  Bytes ReadGranularity() {
    size_t granularity = 0;
    if (claims_.knows_granularity) {
      const Outcome outcome = PAGER_TRY(cuMemGetAllocationGranularity, &granularity, &properties_,
                                        claims_.granularity_kind);
      if (outcome.result != kNotSupported && claims_.lacks_virtual_memory.empty()) Check(outcome);
    }
    return granularity != 0 ? std::max<Bytes>(granularity, kLeastAlignment) : kUsualGranularity;
  }

  template <typename Call>
  Outcome Try(Call call) {
    ThrowIfLost();
    return driver_->Run(call);
  }

  // Every lease makes these calls, and looking at the thread's context would add a third to them.
  template <typename Call>
  Outcome TryOn(Stream stream, Call call) {
    if (!claims_.streams_know_context || stream <= kLastDefaultStream || lost()) return Try(call);
    const Outcome outcome = call();
    const bool needs_one =
        outcome.result == kInvalidContext || outcome.result == kContextIsDestroyed;
    return needs_one ? Try(call) : outcome;
  }

  void Check(Outcome outcome) {
    if (outcome.result != kSuccess) Throw(outcome);
  }

  // Of a call that takes device memory. Under WSL, a full card can be "not ready".
  void CheckRoom(Outcome outcome) {
    if (outcome.result == kNotReady)
      Fail(PAGER_ERROR_OUT_OF_MEMORY, "{}", driver_->Describe(outcome));
    Check(outcome);
  }

  [[noreturn]] void Throw(Outcome outcome) {
    const std::string cause = driver_->Describe(outcome);
    if (driver_->LosesDevice(outcome.result)) Lose(cause);
    Fail(outcome.result == kOutOfMemory ? PAGER_ERROR_OUT_OF_MEMORY : PAGER_ERROR_DEVICE, "{}",
         cause);
  }

  // A lost device runs nothing more, so whatever the driver answers, the resource is done with.
  template <typename Call>
  void CheckUnlessLost(Call call) {
    try {
      Check(driver_->Run(Relaxed(call)));
    } catch (const Error&) {
      if (!lost()) throw;
    }
  }

  template <typename Call>
  void GiveBack(Call call) noexcept {
    const Outcome outcome = Insist([&] { return driver_->Run(Relaxed(call)); });
    if (outcome.result != kSuccess && !IsSticky(outcome.result) && !lost()) {
      log_.Warn(driver_->Describe(outcome));
    }
  }

  Kernels Loaded() {
    const Lock lock(module_mutex_);
    if (kernels_.checksum != nullptr) return kernels_;
    Module module = module_;
    if (module == nullptr) PAGER_CALL(cuModuleLoadData, &module, driver_->kernels());
    module_ = module;
    Kernels kernels;
    PAGER_CALL(cuModuleGetFunction, &kernels.checksum, module, "pager_checksum");
    for (size_t i = 0; i < kernels.codec.size(); ++i)
      PAGER_CALL(cuModuleGetFunction, &kernels.codec[i], module, kCodecKernels[i]);
    for (size_t i = 0; i < kernels.experts.size(); ++i)
      PAGER_CALL(cuModuleGetFunction, &kernels.experts[i], module, kExpertKernels[i].name);
    return kernels_ = kernels;
  }

  Log& log_;
  const std::unique_ptr<Driver> driver_;
  Claims claims_;
  std::unique_ptr<const Wddm> wddm_;  // Null under any other driver model.
  AllocationProperties properties_{};
  const PreloadServices* shim_ = nullptr;

  Mutex regions_mutex_;
  std::map<std::byte*, PinnableRegion> regions_;

  Mutex module_mutex_;
  Module module_ ABSL_GUARDED_BY(module_mutex_) = nullptr;
  Kernels kernels_ ABSL_GUARDED_BY(module_mutex_);
};

}  // namespace

std::unique_ptr<Device> OpenGpu(std::unique_ptr<Driver> driver, std::optional<int> ordinal,
                                const Options& options, Log& log) {
  return std::make_unique<GpuDevice>(std::move(driver), ordinal, options, log);
}

}  // namespace libpager
