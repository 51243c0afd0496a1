#include "tools/pagerctl/baseline.h"

#include <absl/cleanup/cleanup.h>

#include <cstring>

#include "libpager/base/error.h"
#include "libpager/os/clock.h"
#include "libpager/os/parallel.h"
#include "libpager/transfer/recipe.h"

namespace libpager {
namespace {

constexpr Bytes kSampleBytes = 512 * kMiB;
constexpr Bytes kReadBytes = 2 * kMiB;
constexpr int kRuns = 5;

template <typename Work>
double MedianRate(Bytes bytes, Work work) {
  std::vector<Seconds> times;
  for (int run = 0; run < kRuns; ++run) {
    const auto start = Clock::now();
    work();
    times.emplace_back(Clock::now() - start);
  }
  return static_cast<double>(bytes) / Median(times).count();
}

double CopyRate(Link& link, const std::byte* from, Bytes bytes, const Scratch& scratch) {
  const OwnedStream stream(link.device());
  return MedianRate(bytes, [&] {
    for (Bytes done = 0; done < bytes; done += scratch.bytes()) {
      link.device().Upload(stream.get(), scratch.address(), from + done,
                           std::min(scratch.bytes(), bytes - done));
    }
    Finish(link, stream.get());
  });
}

double RegisteredRate(Link& link, const Manifest& manifest, const Scratch& scratch) {
  const Tensor& largest = *std::ranges::max_element(manifest.tensors(), {}, &Tensor::bytes);
  const auto* extent = std::get_if<FileExtent>(&largest.origin);
  if (extent == nullptr || !link.device().info().registers_files) return 0;
  const Bytes bytes = std::min(extent->file->size(), kSampleBytes);
  const FileMapping mapping(*extent->file, 0, RoundUp(bytes, SystemPageBytes()));
  try {
    link.device().Register(mapping.data(), RoundUp(bytes, SystemPageBytes()));
  } catch (const Error&) {
    return 0;  // Then it is no way onto the device.
  }
  const absl::Cleanup unregister = [&] { link.device().Unregister(mapping.data()); };
  return CopyRate(link, mapping.data(), bytes, scratch);
}

double ReadRate(const Manifest& manifest, const Scratch& scratch, SpareRam ram) {
  struct Chunk {
    const Tensor* tensor;
    Bytes offset, bytes, to;
  };
  // One pass fills the scratch memory at most once, so that no two threads write the same bytes.
  std::vector<Chunk> chunks;
  Bytes total = 0;
  // Half, since the kernel reads ahead.
  const Bytes most =
      ram.is_for_files_too ? std::min(scratch.bytes(), ram.bytes / 2) : scratch.bytes();
  for (const Tensor& tensor : manifest.tensors()) {
    for (Bytes done = 0; done < tensor.bytes && total < most;) {
      const Bytes bytes = std::min({kReadBytes, tensor.bytes - done, most - total});
      chunks.push_back({&tensor, done, bytes, total});
      done += bytes;
      total += bytes;
    }
  }
  const absl::Cleanup leave_no_cache = [&] {
    if (ram.is_for_files_too) FileRanges(manifest).DropFromCache({});
  };
  return MedianRate(total, [&] {
    ParallelFor(chunks.size(), [&](size_t i) {
      const auto& [tensor, offset, bytes, to] = chunks[i];
      ReadOrigin(tensor->origin, offset,
                 {reinterpret_cast<std::byte*>(scratch.address() + to), bytes});
    });
  });
}

}  // namespace

Scratch::Scratch(Device& device, Bytes bytes)
    : device_(device),
      bytes_(RoundUp(std::max<Bytes>(bytes, 1), device.info().granularity)),
      address_(device.Allocate(bytes_)) {}

Scratch::~Scratch() { device_.Free(address_, bytes_); }

void Finish(Link& link, Stream stream) {
  const FencePtr end = link.events().Record(stream);
  // The host device needs the core for its own work.
  const auto spin_until = Clock::now() + Seconds(link.device().info().is_host ? 0 : 1);
  while (!end->Done() && Clock::now() < spin_until) std::this_thread::yield();
  link.Wait(*end);
}

LinkRates MeasureLinkRates(Link& link, const Manifest& manifest, const Scratch& scratch,
                           SpareRam ram) {
  if (link.device().info().is_host) return {ReadRate(manifest, scratch, ram)};
  const Bytes bytes = std::clamp(std::min(manifest.bytes(), ram.bytes), kMiB, kSampleBytes / 4);
  const PinnedBuffer pinned(link, bytes);
  std::memset(pinned.data(), 1, bytes);
  return {CopyRate(link, pinned.data(), bytes, scratch),
          ram.is_for_files_too ? 0 : RegisteredRate(link, manifest, scratch)};
}

// From all through the files, since a disk is not equally fast everywhere.
double MeasureDirectRate(HostPool& host, const Manifest& manifest) {
  constexpr Bytes kMostBytes = 4 * kGiB;
  constexpr Bytes kRunBytes = 64 * kMiB;
  const Bytes step = host.staging().chunk;
  std::map<const File*, std::shared_ptr<const DirectFile>> files;
  for (const Tensor& tensor : manifest.tensors()) {
    const std::shared_ptr<const File>& file = std::get<FileExtent>(tensor.origin).file;
    if (!files.contains(file.get())) files.emplace(file.get(), host.OpenDirect(file));
  }
  std::vector<std::pair<const DirectFile*, Bytes>> chunks;
  Bytes total = 0;
  for (const auto& [file, direct] : files) {
    for (Bytes offset = 0; offset < file->size(); offset += step) {
      if (offset / kRunBytes % DivideUp(manifest.bytes(), kMostBytes) != 0) continue;
      chunks.emplace_back(direct.get(), offset);
      total += std::min(step, file->size() - offset);
    }
  }
  const auto start = Clock::now();
  std::atomic<size_t> next = 0;
  const auto read = [&](size_t /*thread*/) {
    const BlockBuffer buffer(step);
    for (size_t i = next++; i < chunks.size(); i = next++) {
      chunks[i].first->ReadBlocks(chunks[i].second, buffer.span());
    }
  };
  ParallelFor(HostPool::kDiskThreads, read, HostPool::kDiskThreads);
  return static_cast<double>(total) / Seconds(Clock::now() - start).count();
}

Seconds Median(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

}  // namespace libpager
