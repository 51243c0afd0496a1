#include "tools/pagerctl/doctor.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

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

void PrintGpu(const DeviceFinding& gpu) {
  const DeviceInfo& info = gpu.info;
  const auto detail = [](const std::string& text) { PrintRow("", text); };
  if (!gpu.problem.empty()) return PrintRow("  " + info.name, "unusable: " + gpu.problem);
  PrintRow("  " + info.name, Format("{} ({})", Printable(info.description), info.uuid));
  detail(Format("{} free of {}{}", FormatSize(gpu.memory.free), FormatSize(gpu.memory.total),
                info.is_unified ? ", unified with RAM" : ""));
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
           Format("{} available of {}; {}", FormatSize(host.available), FormatSize(host.total),
                  host.is_limited_by_cgroup() ? "limited by " + Printable(host.limit)
                                              : "no cgroup is tighter"));
  const std::optional<Bytes>& locked = diagnosis.locked_memory_limit;
  PrintRow("pinning", Format("up to {} of model files ({}); ulimit -l is {}",
                             FormatSize(diagnosis.pinning_budget), diagnosis.pinning_reason,
                             locked ? FormatSize(*locked) : "unlimited"));
  PrintRow("disk", diagnosis.disk_rate ? Format("{:.2f} GB/s under {}", *diagnosis.disk_rate / 1e9,
                                                Printable(diagnosis.folder))
                                       : "not measured: " + diagnosis.disk_problem);
  for (const std::string& advice : diagnosis.advice) PrintRow("advice", advice);
}

}  // namespace libpager
