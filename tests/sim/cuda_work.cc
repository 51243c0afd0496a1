// Modules, their kernels, and host functions.
#include <cstring>
#include <map>
#include <span>
#include <utility>

#include "libpager/device/checksum.h"
#include "libpager/device/codec_on_host.h"
#include "libpager/device/fingerprint_on_host.h"
#include "tests/sim/expert_kernels.h"
#include "tests/sim/source_check.h"

namespace libpager::sim {
namespace {

constexpr uint64_t kMaxBlockThreads = 1024;
constexpr uint64_t kTouchNanoseconds = 5000;

// A kernel's handle is this far from its module's.
enum class Kernel : Handle {
  kChecksum = 8,
  kFingerprint = 2,
  kTouch = 4,
  kResolveExperts = 5,
  kFetchExperts = 6,
  kPlaceExperts = 7,
  kUnpack = 12,
  kCount,
  kPack,
  kVerify
};

const std::map<std::string_view, Kernel> kKernels{
    {"pager_checksum", Kernel::kChecksum},
    {"pager_fingerprint", Kernel::kFingerprint},
    {kTouchKernel, Kernel::kTouch},
    {"pager_unpack", Kernel::kUnpack},
    {"pager_count", Kernel::kCount},
    {"pager_pack", Kernel::kPack},
    {"pager_verify", Kernel::kVerify},
    {"pager_resolve_experts", Kernel::kResolveExperts},
    {"pager_fetch_experts", Kernel::kFetchExperts},
    {"pager_place_experts", Kernel::kPlaceExperts}};

bool IsOfExperts(Kernel kernel) {
  return kernel >= Kernel::kResolveExperts && kernel <= Kernel::kPlaceExperts;
}

struct TouchJob {
  Pointer from;
  uint64_t bytes;
  Pointer to;
  uint32_t passes;
  uint32_t flags;
};

// No parameter is followed by padding.
std::span<const size_t> ParameterSizes(Kernel kernel) {
  static constexpr size_t kOfChecksum[] = {sizeof(ChecksumJob)};
  static constexpr size_t kOfFingerprint[] = {sizeof(FingerprintJob)};
  static constexpr size_t kOfTouch[] = {8, 8, 8, 4, 4};
  static constexpr size_t kOfCodec[] = {sizeof(CodecJob)};
  static constexpr size_t kOfExperts[] = {sizeof(ExpertJob)};
  if (IsOfExperts(kernel)) return kOfExperts;
  if (kernel == Kernel::kChecksum) return kOfChecksum;
  if (kernel == Kernel::kFingerprint) return kOfFingerprint;
  if (kernel >= Kernel::kUnpack) return kOfCodec;
  return kOfTouch;
}

template <typename Job>
Job ReadJob(Kernel kernel, void** arguments) {
  Job job;
  auto* next = reinterpret_cast<std::byte*>(&job);
  for (const size_t size : ParameterSizes(kernel)) {
    std::memcpy(std::exchange(next, next + size), *arguments++, size);
  }
  return job;
}

Result FindKernel(Driver& driver, Function function, Kernel& kernel, Handle& context) {
  const Handle offset = FromOpaque(function) % Driver::kHandleStep;
  const auto module = driver.modules.find(FromOpaque(function) - offset);
  kernel = static_cast<Kernel>(offset);
  if (module == driver.modules.end() ||
      std::ranges::none_of(kKernels, [&](const auto& known) { return known.second == kernel; })) {
    return driver.ReportStale("kernel", FromOpaque(function));
  }
  context = module->second;
  return kSuccess;
}

// Every block gets a share, so that a caller who adds up too few gets a wrong sum.
void WriteShares(Driver& driver, ChecksumWord checksum, unsigned blocks, const Pieces& to) {
  std::vector<ChecksumWord> shares(blocks);
  for (unsigned block = 1; block < blocks; ++block) {
    shares[block] = driver.random.Next();
    checksum -= shares[block];
  }
  shares[0] = checksum;
  Scatter(shares.data(), to);
}

Result LaunchChecksum(Driver& driver, StreamState& stream, const ChecksumJob& job,
                      unsigned blocks) {
  const Operand input{job.address, job.bytes};
  const Operand output{job.sums, blocks * sizeof(ChecksumWord), true};
  Pieces from = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), input);
  Pieces to = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), output);
  if (driver.sticky_error != kSuccess) return driver.sticky_error;

  const SourceCheck check(driver, stream.timeline, job.address, from);
  driver.Enqueue(stream,
                 {.nanoseconds = std::max(job.delay_ns, job.duration_ns),
                  .run = [&driver, check, blocks, from = std::move(from), to = std::move(to)] {
                    check.Verify(driver, from);
                    WriteShares(driver, Checksum(from), blocks, to);
                  }});
  driver.Judge("a kernel", stream.timeline, input);
  driver.Judge("a kernel", stream.timeline, output);
  return kSuccess;
}

Result LaunchFingerprint(Driver& driver, StreamState& stream, const FingerprintJob& job) {
  const Operand input{job.address, job.bytes};
  const Operand output{job.shares, job.blocks * kFingerprintPoints * sizeof(Residue), true};
  Pieces from = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), input);
  Pieces to = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), output);
  if (driver.sticky_error != kSuccess) return driver.sticky_error;

  driver.Enqueue(stream, {.run = [&driver, job, from = std::move(from), to = std::move(to)] {
                   std::vector<uint64_t> pairs(job.bytes / sizeof(uint64_t));
                   if (!driver.config.spoils_fingerprints) Gather(from, pairs.data());
                   Scatter(FingerprintOnHost(job, pairs).data(), to);
                 }});
  driver.Judge("a kernel", stream.timeline, input);
  driver.Judge("a kernel", stream.timeline, output);
  return kSuccess;
}

// The packer gets one bit wrong, if it is to be spoiled.
void RunCodec(const Config& config, Codec kernel, unsigned blocks, const Pieces& packed_side,
              const Pieces& page_side, const CodecJob& job) {
  std::vector<unsigned char> packed(job.packed_bytes);
  std::vector<unsigned char> page(job.page_bytes);
  Gather(packed_side, packed.data());
  Gather(page_side, page.data());
  if (config.spoils_packing && kernel == Codec::kPack) page[0] ^= 1;
  CodecOnHost({reinterpret_cast<uintptr_t>(packed.data()), packed.size(),
               reinterpret_cast<uintptr_t>(page.data()), page.size(), blocks})
      .Run(kernel);
  if (kernel != Codec::kUnpack) return Scatter(packed.data(), packed_side);
  Scatter(page.data(), page_side);
}

Result LaunchCodec(Driver& driver, StreamState& stream, Codec kernel, const CodecJob& job,
                   unsigned blocks) {
  const Operand input{job.packed, job.packed_bytes, kernel != Codec::kUnpack};
  const Operand output{job.page, job.page_bytes, kernel == Codec::kUnpack};
  Pieces from = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), input);
  Pieces to = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), output);
  if (driver.sticky_error != kSuccess) return driver.sticky_error;

  driver.Enqueue(
      stream, {.nanoseconds = NanosecondsToReach(to),
               .run = [&driver, kernel, job, blocks, from = std::move(from), to = std::move(to)] {
                 RunCodec(driver.config, kernel, blocks, from, to, job);
               }});
  driver.Judge("a kernel", stream.timeline, input);
  driver.Judge("a kernel", stream.timeline, output);
  return kSuccess;
}

// Operands are judged when a kernel is queued, so it must learn by then where the pointer leads.
Pointer Follow(Driver& driver, StreamState& stream, const Operand& pointer) {
  const Pieces pieces =
      driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), pointer);
  const bool pending = std::ranges::any_of(pieces, [&](const Piece& piece) {
    return piece.memory->history.HasPendingWrite(piece.offset, piece.offset + piece.size,
                                                 driver.scheduler);
  });
  if (pending) {
    driver.BeginCommand(stream);
    driver.Finish(stream.timeline.clock);
  }
  Pointer address = 0;
  Gather(pieces, &address);
  return address;
}

void Increment(const Pieces& pieces) {
  for (const Piece& piece : pieces) {
    auto* bytes = reinterpret_cast<unsigned char*>(piece.memory->Bytes(piece.offset, piece.size));
    for (uint64_t i = 0; i < piece.size; ++i) ++bytes[i];
  }
}

Result LaunchTouch(Driver& driver, StreamState& stream, const TouchJob& job) {
  const bool indirect = (job.flags & kTouchIndirect) != 0;
  const Operand pointer{job.from, sizeof(Pointer)};
  const Operand data{indirect ? Follow(driver, stream, pointer) : job.from, job.bytes,
                     (job.flags & kTouchIncrement) != 0};
  if (driver.sticky_error != kSuccess) return driver.sticky_error;
  const Operand output{job.to, sizeof(ChecksumWord), true};
  Pieces from = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), data);
  Pieces to = driver.Resolve("a kernel", stream.timeline, driver.DeviceOf(stream), output);
  if (driver.sticky_error != kSuccess) return driver.sticky_error;

  const SourceCheck check(driver, stream.timeline, data.address, from);
  const uint64_t nanoseconds =
      kTouchNanoseconds + std::max(job.passes, 1U) * NanosecondsToReach(from);
  driver.Enqueue(stream,
                 {.nanoseconds = nanoseconds,
                  .run = [&driver, check, data, from = std::move(from), to = std::move(to)] {
                    check.Verify(driver, from);
                    const ChecksumWord checksum = Checksum(from);
                    if (data.writes) Increment(from);
                    Scatter(&checksum, to);
                  }});
  if (indirect) driver.Judge("a kernel", stream.timeline, pointer);
  driver.Judge("a kernel", stream.timeline, data);
  driver.Judge("a kernel", stream.timeline, output);
  return kSuccess;
}

Result LaunchKernel(Call call, const LaunchConfig& config, Function function, void** arguments,
                    void** extra) {
  return ServeOnStream(call, config.stream, [&](Driver& driver, StreamState& stream) {
    Kernel kernel = Kernel::kChecksum;
    Handle context = 0;
    if (const Result error = FindKernel(driver, function, kernel, context)) return error;
    if (context != stream.context) return kInvalidHandle;
    const uint64_t threads = uint64_t{config.block[0]} * config.block[1] * config.block[2];
    if (std::ranges::count(config.grid, 0U) > 0 || threads == 0 || threads > kMaxBlockThreads ||
        arguments == nullptr || extra != nullptr ||
        std::count(arguments, arguments + ParameterSizes(kernel).size(), nullptr) > 0) {
      return kInvalidValue;
    }
    if (kernel == Kernel::kTouch) {
      const auto job = ReadJob<TouchJob>(kernel, arguments);
      return RunOrCapture(driver, stream, [job](Driver& now, StreamState& on) {
        return LaunchTouch(now, on, job);
      });
    }
    if (kernel == Kernel::kFingerprint) {
      const auto job = ReadJob<FingerprintJob>(kernel, arguments);
      if (job.blocks != config.grid[0] || threads != kFingerprintThreads ||
          (job.address | job.bytes) % sizeof(uint64_t) != 0) {
        return kInvalidValue;
      }
      return RunOrCapture(driver, stream, [job](Driver& now, StreamState& on) {
        return LaunchFingerprint(now, on, job);
      });
    }
    if (IsOfExperts(kernel)) {
      const Handle which =
          static_cast<Handle>(kernel) - static_cast<Handle>(Kernel::kResolveExperts);
      if (config.grid[0] != kExpertKernels[which].blocks ||
          threads != kExpertKernels[which].threads)
        return kInvalidValue;
      const auto job = ReadJob<ExpertJob>(kernel, arguments);
      return RunOrCapture(driver, stream, [which, job](Driver& now, StreamState& on) {
        return LaunchExperts(now, on, static_cast<ExpertKernel>(which), job);
      });
    }
    if (kernel >= Kernel::kUnpack) {
      const auto codec =
          static_cast<Codec>(static_cast<Handle>(kernel) - static_cast<Handle>(Kernel::kUnpack));
      const auto job = ReadJob<CodecJob>(kernel, arguments);
      return RunOrCapture(driver, stream,
                          [codec, job, blocks = config.grid[0]](Driver& now, StreamState& on) {
                            return LaunchCodec(now, on, codec, job, blocks);
                          });
    }
    const auto job = ReadJob<ChecksumJob>(kernel, arguments);
    return RunOrCapture(driver, stream,
                        [job, blocks = config.grid[0]](Driver& now, StreamState& on) {
                          return LaunchChecksum(now, on, job, blocks);
                        });
  });
}

Result EnqueueCall(Driver& driver, StreamState& stream, std::function<void()> call) {
  if (stream.capture.active()) return kNotSupported;
  driver.BeginCommand(stream);
  driver.Enqueue(stream,
                 {.run = [&driver, call = std::move(call), earlier = stream.timeline.clock] {
                   driver.scheduler.Observe(earlier);  // The function may tell other threads.
                   driver.thread().in_host_function = true;
                   driver.CallOut(call);
                   driver.thread().in_host_function = false;
                 }});
  return kSuccess;
}

}  // namespace

Result cuModuleLoadData(Module* module, const void* image) {
  return Serve(Call::cuModuleLoadData, [&](Driver& driver) {
    if (module == nullptr || image == nullptr) return kInvalidValue;
    constexpr const char* kTarget = ".target sm_";
    const char* target = std::strstr(static_cast<const char*>(image), kTarget);
    if (target == nullptr || std::strtol(target + std::strlen(kTarget), nullptr, 10) >
                                 driver.config.compute_capability) {
      return kNoBinaryForGpu;
    }
    const Handle handle = driver.NewHandle();
    driver.modules[handle] = driver.thread().current();
    *module = ToOpaque(handle);
    return kSuccess;
  });
}

Result cuModuleUnload(Module module) {
  return Serve(Call::cuModuleUnload, [&](Driver& driver) {
    const Handle handle = FromOpaque(module);
    return driver.modules.erase(handle) == 0 ? driver.ReportStale("module", handle) : kSuccess;
  });
}

Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  return Serve(Call::cuModuleGetFunction, [&](Driver& driver) {
    const Handle handle = FromOpaque(module);
    if (function == nullptr || name == nullptr) return kInvalidValue;
    if (!driver.modules.contains(handle)) return driver.ReportStale("module", handle);
    const auto found = kKernels.find(name);
    if (found == kKernels.end()) return kNotFound;
    *function = ToOpaque(handle + static_cast<Handle>(found->second));
    return kSuccess;
  });
}

Result cuFuncGetParamInfo(Function function, size_t index, size_t* offset, size_t* size) {
  return Serve(Call::cuFuncGetParamInfo, [&](Driver& driver) {
    Kernel kernel = Kernel::kChecksum;
    Handle context = 0;
    if (const Result error = FindKernel(driver, function, kernel, context)) return error;
    const std::span<const size_t> sizes = ParameterSizes(kernel);
    if (offset == nullptr || index >= sizes.size()) return kInvalidValue;
    *offset = 0;
    for (const size_t earlier : sizes.first(index)) *offset += earlier;
    if (size != nullptr) *size = sizes[index];
    return kSuccess;
  });
}

Result cuLaunchKernel(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      StreamHandle stream, void** arguments, void** extra) {
  const LaunchConfig config{
      {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return LaunchKernel(Call::cuLaunchKernel, config, function, arguments, extra);
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function function, void** arguments,
                        void** extra) {
  if (config == nullptr)
    return Serve(Call::cuLaunchKernelEx, [](Driver&) { return kInvalidValue; });
  return LaunchKernel(Call::cuLaunchKernelEx, *config, function, arguments, extra);
}

Result cuLaunchHostFunc(StreamHandle handle, void (*function)(void*), void* argument) {
  return ServeOnStream(Call::cuLaunchHostFunc, handle, [&](Driver& driver, StreamState& stream) {
    if (function == nullptr) return kInvalidValue;
    return EnqueueCall(driver, stream, [=] { function(argument); });
  });
}

Result cuStreamAddCallback(StreamHandle handle, StreamCallback function, void* argument,
                           unsigned flags) {
  return ServeOnStream(Call::cuStreamAddCallback, handle, [&](Driver& driver, StreamState& stream) {
    if (function == nullptr || flags != 0) return kInvalidValue;
    return EnqueueCall(driver, stream, [=] { function(handle, kSuccess, argument); });
  });
}

}  // namespace libpager::sim
