#include "libpager/device/open.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "libpager/base/error.h"
#include "libpager/device/gpu_device.h"
#include "libpager/device/host_device.h"
#include "libpager/os/drivers.h"

namespace libpager {
namespace {

struct NumberedGpu {
  const Backend* backend;
  std::optional<int> ordinal;
};

std::optional<NumberedGpu> ParseNumbered(std::string_view name) {
  const std::string_view vendor = name.substr(0, name.find(':'));
  const auto* backend = std::ranges::find(kGpuBackends, vendor, &Backend::name);
  if (backend == kGpuBackends.end()) return {};
  if (vendor == name) return NumberedGpu{backend};
  int ordinal = -1;
  const char* end = name.data() + name.size();
  const bool whole = std::from_chars(name.data() + vendor.size() + 1, end, ordinal).ptr == end;
  return whole && ordinal >= 0 ? std::optional(NumberedGpu{backend, ordinal}) : std::nullopt;
}

bool IsUuid(std::string_view name) {
  return name.size() > 4 && (name.starts_with("GPU-") || name.starts_with("MIG-"));
}

bool BeginsUuid(std::string_view start, std::string_view uuid) {
  return std::ranges::equal(
      start.substr(4), uuid.substr(4, start.size() - 4),
      [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}

// Gives `open` each driver until it succeeds, those that the process has first. Else says why not.
auto OpenFirst(const auto& open, std::string& reasons) -> decltype(open(gpu::LoadCuda())) {
  auto backends = kGpuBackends;
  std::ranges::stable_partition(backends, [](const Backend& one) { return one.is_loaded(); });
  for (const Backend& backend : backends) {
    try {
      return open(backend.load());
    } catch (const Error& error) {
      if (error.status() != PAGER_ERROR_NO_DEVICE) throw;
      reasons += Format("{}{}: {}", reasons.empty() ? "" : "; ", backend.name, error.what());
    }
  }
  return {};
}

int FindUuid(const gpu::Driver& driver, const std::string& start) {
  std::optional<int> found;
  for (int ordinal = 0; ordinal < driver.CountDevices(); ++ordinal) {
    if (!BeginsUuid(start, driver.UuidOf(ordinal))) continue;
    if (found) Fail(PAGER_ERROR_INVALID_ARGUMENT, "the UUIDs of several GPUs begin so");
    found = ordinal;
  }
  if (!found) Fail(PAGER_ERROR_NO_DEVICE, "no GPU that this process may see has that UUID");
  return *found;
}

std::unique_ptr<Device> OpenNamedGpu(const Options& options, Log& log) {
  if (const std::optional<NumberedGpu> gpu = ParseNumbered(options.device)) {
    return OpenGpu(gpu->backend->load(), gpu->ordinal, options, log);
  }
  if (options.device == "auto") return OpenGpu(gpu::LoadCuda(), {}, options, log);  // A context's.
  std::string reasons;
  std::unique_ptr<Device> device = OpenFirst(
      [&](std::unique_ptr<gpu::Driver> driver) {
        const int ordinal = FindUuid(*driver, options.device);
        return OpenGpu(std::move(driver), ordinal, options, log);
      },
      reasons);
  if (device == nullptr) throw Error(PAGER_ERROR_NO_DEVICE, reasons);
  return device;
}

}  // namespace

bool NamesGpu(std::string_view name) { return ParseNumbered(name) || IsUuid(name); }

MemoryPath UsualPathOf(std::string_view name) {
  return name.starts_with("hip") ? MemoryPath::kPlain : MemoryPath::kAliased;
}

bool UsesWddm() {
  if (DisplayLibrary().names.empty()) return false;  // Starting a driver is slow.
  std::string reasons;
  const auto ask = [](auto driver) { return driver->AdapterOf(0); };
  return OpenFirst(ask, reasons).has_value();
}

std::string NameOfGpu(int ordinal) {
  std::string reasons;
  const char* vendor = OpenFirst([](auto driver) { return driver->name(); }, reasons);
  if (vendor == nullptr) Fail(PAGER_ERROR_NO_DEVICE, "cannot use GPU {}: {}", ordinal, reasons);
  return Format("{}:{}", vendor, ordinal);
}

std::string IdentifyDevice(const std::string& name) {
  if (name == "host" || name == "cpu") return "host";
  if (const std::optional<NumberedGpu> gpu = ParseNumbered(name))
    return gpu->backend->load()->UuidOf(gpu->ordinal.value_or(0));
  if (!IsUuid(name))
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "'{}' is not a device; use host, cuda:N, hip:N or a GPU's UUID", Printable(name));
  std::string reasons;
  std::string uuid =
      OpenFirst([&](auto driver) { return driver->UuidOf(FindUuid(*driver, name)); }, reasons);
  if (uuid.empty())
    Fail(PAGER_ERROR_NO_DEVICE, "cannot use device {}: {}", Printable(name), reasons);
  return uuid;
}

std::unique_ptr<Device> OpenDevice(const Options& options, Log& log) {
  const std::string& name = options.device;
  if (name == "host" || name == "cpu") {
    if (options.context != nullptr) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "the host device takes no context");
    }
    return OpenHost("the CPU and its RAM", options.memory_path);
  }
  if (name == "auto" && options.context == nullptr) {
    std::string reasons;
    const auto open = [&](auto driver) { return OpenGpu(std::move(driver), {}, options, log); };
    if (std::unique_ptr<Device> device = OpenFirst(open, reasons)) return device;
    log.Info(Format("no GPU, so using the host device: {}", reasons));
    return OpenHost(Format("no GPU was found: {}", reasons), options.memory_path);
  }
  if (name != "auto" && !NamesGpu(name)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "'{}' is not a device; use auto, host, cuda:N, hip:N or a GPU's UUID", Printable(name));
  }
  try {
    return OpenNamedGpu(options, log);
  } catch (const Error& error) {
    Fail(error.status(), "cannot use device {}: {}", Printable(name), error.what());
  }
}

}  // namespace libpager
