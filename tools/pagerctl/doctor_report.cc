#include "tools/pagerctl/doctor.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

OutputJson JsonOf(const std::optional<VideoMemory>& memory) {
  if (!memory) return nullptr;
  return {{"budget_bytes", memory->budget}, {"usage_bytes", memory->usage}};
}

OutputJson JsonOf(const std::optional<MappingTimes>& times) {
  if (!times) return nullptr;
  return {{"map_seconds", times->map.count()},
          {"first_use_seconds", times->first_use.count()},
          {"alias_seconds", times->alias ? OutputJson(times->alias->count()) : OutputJson()},
          {"unmap_seconds", times->unmap.count()}};
}

OutputJson WddmJsonOf(const DeviceInfo& info) {
  if (!info.wddm) return nullptr;
  const WddmFindings& found = *info.wddm;
  return {{"video_memory", JsonOf(found.memory)},
          {"pinned_memory", JsonOf(found.pinned)},
          {"no_budget_reason", OrNull(found.why_no_budget)},
          {"driver_free_bytes", found.drivers_free},
          {"budget_read_seconds", found.read_time.count()},
          {"margin_bytes", info.margin},
          {"pinning_cap_bytes", OrNull(info.pinning_cap)},
          {"hardware_scheduling", OrNull(found.schedules_in_hardware)},
          {"mapping", JsonOf(found.times)}};
}

OutputJson JsonOf(const DeviceFinding& device) {
  const DeviceInfo& info = device.info;
  OutputJson json{
      {"name", info.name}, {"usable", device.problem.empty()}, {"reason", OrNull(device.problem)}};
  if (!device.problem.empty()) return json;
  json.update({{"description", info.description},
               {"uuid", OrNull(info.uuid)},
               {"free_bytes", device.memory.free},
               {"total_bytes", device.memory.total},
               {"unified", info.is_unified},
               {"granularity_bytes", info.granularity},
               {"wddm", WddmJsonOf(info)},
               {"memory_path", NameOf(info.path)},
               {"memory_path_reason", OrNull(info.path_reason)},
               {"self_test_seconds", info.self_test_time.count()},
               {"link_bytes_per_second", device.link.fastest()},
               {"copies_from_page_cache", device.link.registered > 0},
               {"runs_kernels", device.why_copying_back.empty()}});
  return json;
}

OutputJson JsonOf(const Diagnosis& diagnosis) {
  OutputJson backends = OutputJson::array();
  for (const BackendFinding& backend : diagnosis.backends) {
    OutputJson devices = OutputJson::array();
    for (const DeviceFinding& device : backend.devices) devices.push_back(JsonOf(device));
    backends.push_back({{"name", backend.name},
                        {"available", backend.available},
                        {"reason", backend.reason},
                        {"version", OrNull(backend.version)},
                        {"library", OrNull(backend.library)},
                        {"devices", devices}});
  }
  const HostMemory& host = diagnosis.host;
  return {{"backends", backends},
          {"ram_bytes", host.total},
          {"available_ram_bytes", host.available},
          {"cgroup_limit", OrNull(host.is_limited_by_cgroup() ? host.limit : "")},
          {"pinning_budget_bytes", diagnosis.pinning_budget},
          {"memlock_limit_bytes", OrNull(diagnosis.locked_memory_limit)},
          {"disk_bytes_per_second", OrNull(diagnosis.disk_rate)},
          {"advice", diagnosis.advice}};
}

void PrintWddm(const DeviceInfo& info, const WddmFindings& found) {
  const auto detail = [](const std::string& text) { PrintRow("", text); };
  const auto describe = [](const std::optional<VideoMemory>& memory) -> std::string {
    if (!memory) return "unknown";
    return Format("{}, of which {} is used", FormatSize(memory->budget), FormatSize(memory->usage));
  };
  const std::optional<bool> scheduling = found.schedules_in_hardware;
  detail(Format("driver model WDDM; hardware scheduling is {}", !scheduling   ? "unknown"
                                                                : *scheduling ? "on"
                                                                              : "off"));
  detail(Format("video memory budget {}{}; margin {}", describe(found.memory),
                found.why_no_budget.empty() ? "" : ": " + found.why_no_budget,
                FormatSize(info.margin)));
  detail(Format("the driver counts {} free; a look at the budget takes {}",
                FormatSize(found.drivers_free), FormatDuration(found.read_time)));
  detail(Format("pinned memory budget {}; pinning cap {}", describe(found.pinned),
                FormatSize(info.pinning_cap.value_or(0))));
  if (!found.times) return;
  const MappingTimes& times = *found.times;
  detail(Format("for {}: map {}, first use {}, alias {}, unmap {}", FormatSize(info.granularity),
                FormatDuration(times.map), FormatDuration(times.first_use),
                times.alias ? FormatDuration(*times.alias) : "not used",
                FormatDuration(times.unmap)));
}

void PrintGpu(const DeviceFinding& gpu) {
  const DeviceInfo& info = gpu.info;
  const auto detail = [](const std::string& text) { PrintRow("", text); };
  if (!gpu.problem.empty()) return PrintRow("  " + info.name, "unusable: " + gpu.problem);
  PrintRow("  " + info.name, Format("{} ({})", Printable(info.description), info.uuid));
  detail(Format("{} free of {}{}", FormatSize(gpu.memory.free), FormatSize(gpu.memory.total),
                info.is_unified ? ", unified with RAM" : ""));
  if (info.wddm) PrintWddm(info, *info.wddm);
  detail(Format("{} memory path{}{} (self-test: {})", NameOf(info.path),
                info.path_reason.empty() ? "" : ": ", info.path_reason,
                FormatDuration(info.self_test_time)));
  detail(Format("link {:.1f} GB/s from pinned memory{}", gpu.link.pinned / 1e9,
                gpu.link.registered > 0
                    ? Format(", {:.1f} from the page cache", gpu.link.registered / 1e9)
                    : "; reads are staged"));
  if (!gpu.why_copying_back.empty())
    detail("the tools check by copying back: " + gpu.why_copying_back);
}

void PrintBackend(const BackendFinding& backend) {
  PrintRow(backend.name,
           Format("{}: {}{}", backend.available ? "available" : "unavailable", backend.reason,
                  backend.version.empty() ? "" : ", version " + backend.version));
  if (!backend.library.empty()) PrintRow("", "loaded from " + Printable(backend.library));
  for (const DeviceFinding& device : backend.devices) {
    if (!device.info.is_host) {
      PrintGpu(device);
    } else if (device.problem.empty()) {
      PrintRow("", Format("reads from the page cache at {:.1f} GB/s", device.link.fastest() / 1e9));
    }
  }
}

}  // namespace

void Report(const Diagnosis& diagnosis, bool as_json) {
  if (as_json) return Print(JsonOf(diagnosis));
  for (const BackendFinding& backend : diagnosis.backends) PrintBackend(backend);
  const HostMemory& host = diagnosis.host;
  PrintRow("ram",
           Format("{} available of {}{}", FormatSize(host.available), FormatSize(host.total),
                  host.is_limited_by_cgroup() ? "; limited by " + Printable(host.limit) : ""));
  const std::optional<Bytes>& locked = diagnosis.locked_memory_limit;
  PrintRow("pinning",
           Format("up to {} of model files ({}){}", FormatSize(diagnosis.pinning_budget),
                  diagnosis.pinning_reason, locked ? "; ulimit -l is " + FormatSize(*locked) : ""));
  PrintRow("disk", diagnosis.disk_rate ? Format("{:.2f} GB/s under {}", *diagnosis.disk_rate / 1e9,
                                                Printable(diagnosis.folder))
                                       : "not measured: " + diagnosis.disk_problem);
  for (const std::string& advice : diagnosis.advice) PrintRow("advice", advice);
}

}  // namespace libpager
