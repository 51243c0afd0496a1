#include "tools/pagerctl/doctor.h"

#include "libpager/device/open.h"
#include "libpager/os/clock.h"
#include "libpager/os/direct_file.h"
#include "libpager/os/page_cache.h"
#include "libpager/os/parallel.h"
#include "libpager/paging/vbar.h"
#include "tools/pagerctl/consumer.h"
#include "tools/pagerctl/progress.h"
#include "tools/pagerctl/random.h"

namespace libpager {
namespace {

constexpr Bytes kFileBytes = 128 * kMiB;
constexpr Bytes kWeightBytes = 8 * kMiB;

// As a step reads it. Not every system can drop a file from its cache.
double MeasureDiskRate(const std::shared_ptr<const File>& file) {
  file->Flush();
  DropFromCache(*file, 0, file->size());
  const DirectFile direct(file, [](const std::string& /*why*/) {});
  const auto start = Clock::now();
  ParallelFor(file->size() / kWeightBytes, [&](size_t i) {
    direct.ReadBlocks(i * kWeightBytes, BlockBuffer(kWeightBytes).span());
  });
  return static_cast<double>(file->size()) / Seconds(Clock::now() - start).count();
}

// A model to measure with: the test file, or memory if there is none.
class Sample {
 public:
  explicit Sample(const std::shared_ptr<const File>& file) : memory_(file ? 0 : kFileBytes) {
    for (Bytes offset = 0; offset < kFileBytes; offset += kWeightBytes) {
      const std::string name = std::to_string(offset);
      const Origin origin =
          file ? Origin(FileExtent{file, offset}) : CallerMemory{&memory_[offset]};
      manifest_.Add({.name = name, .bytes = kWeightBytes, .origin = origin}, name);
    }
  }

  const Manifest& manifest() const { return manifest_; }

 private:
  std::vector<std::byte> memory_;
  Manifest manifest_;
};

DeviceFinding Examine(Options options, const std::string& name, const Sample& sample) {
  DeviceFinding finding{.info = {.name = options.device = name}};
  try {
    Log log;
    const std::unique_ptr<Device> device = OpenDevice(options, log);
    finding.info = device->info();
    finding.memory = device->ReadMemory();
    Link link(*device, log, options);
    finding.why_copying_back = Consumer(link, 1).why_copying_back();
    const Scratch scratch(*device, std::min(kFileBytes, finding.memory.free / 2));
    finding.link = MeasureLinkRates(link, sample.manifest(), scratch);
  } catch (const Error& error) {
    finding.problem = error.what();
  }
  return finding;
}

void Conclude(BackendFinding& backend) {
  const auto usable = std::ranges::count(backend.devices, "", &DeviceFinding::problem);
  backend.available = usable > 0;
  if (backend.devices.empty()) {
    backend.reason = "it has no device";
  } else if (usable == 0) {
    backend.reason = backend.devices.front().problem;
  } else {
    backend.reason = Format("{} usable device{}", usable, usable == 1 ? "" : "s");
  }
}

BackendFinding Examine(const Options& options, const Backend& backend, const Sample& sample,
                       const Progress& progress) {
  BackendFinding finding{.name = backend.name};
  try {
    const std::unique_ptr<gpu::Driver> driver = backend.load();
    finding.library = driver->library().FilePath();
    finding.version = driver->Version();
    for (int ordinal = 0; ordinal < driver->CountDevices(); ++ordinal) {
      const std::string name = Format("{}:{}", backend.name, ordinal);
      progress.Show("testing " + name);
      finding.devices.push_back(Examine(options, name, sample));
    }
    Conclude(finding);
  } catch (const Error& error) {
    finding.reason = error.what();
  }
  return finding;
}

std::optional<Bytes> LeastPinningCap(const Diagnosis& diagnosis) {
  std::optional<Bytes> least;
  for (const BackendFinding& backend : diagnosis.backends) {
    for (const DeviceFinding& device : backend.devices) {
      if (const std::optional<Bytes> cap = device.info.pinning_cap)
        least = std::min(*cap, least.value_or(*cap));
    }
  }
  return least;
}

}  // namespace

Diagnosis Diagnose(const std::string& folder) {
  const Options options = WithEnvironment({});
  const Progress progress;
  Diagnosis diagnosis{
      .host = ReadHostMemory(), .locked_memory_limit = LockedMemoryLimit(), .folder = folder};

  progress.Show("measuring the disk");
  std::shared_ptr<const File> file;
  try {
    Random random;
    file = WriteRandomFile(folder, kFileBytes, random);
    diagnosis.disk_rate = MeasureDiskRate(file);
  } catch (const Error& error) {
    diagnosis.disk_problem = error.what();
  }

  const Sample sample(file);
  for (const Backend& backend : kGpuBackends) {
    diagnosis.backends.push_back(Examine(options, backend, sample, progress));
  }
  Conclude(diagnosis.backends.emplace_back(
      BackendFinding{.name = "host", .devices = {Examine(options, "host", sample)}}));
  const PinningBudget pinning(options.pinning_budget, diagnosis.host, LeastPinningCap(diagnosis));
  diagnosis.pinning_budget = pinning.limit();
  diagnosis.pinning_reason = pinning.reason();
  diagnosis.advice = Advise(diagnosis);
  return diagnosis;
}

}  // namespace libpager
