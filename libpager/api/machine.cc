#include "libpager/api/machine.h"

#include "libpager/base/error.h"
#include "libpager/base/options.h"
#include "libpager/device/device.h"
#include "libpager/os/host_memory.h"

namespace libpager {
namespace {

bool NamesGpu(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  return device == "cuda" ||
         (device.starts_with(kPrefix) && device.size() > kPrefix.size() &&
          device.find_first_not_of("0123456789", kPrefix.size()) == std::string_view::npos);
}

void AssumeAnyGpu(Machine& machine) {
  machine.kind = {};
  machine.assumptions.push_back(Format("The device is a GPU, which maps memory in units of {}.",
                                       FormatSize(machine.kind.granularity)));
}

void AskDevice(Machine& machine, const std::string& name) {
  Log log;
  const std::unique_ptr<Device> device = OpenDevice(name, nullptr, log);
  const DeviceInfo& info = device->info();
  // People plan on a laptop for a card elsewhere, so a budget alone does not mean the host device.
  const bool stands_in = info.is_host && name == "auto" && !machine.memory.empty();
  machine.kind = {info.granularity, info.is_host, stands_in || info.registers_files};
  if (stands_in) {
    machine.assumptions.emplace_back(
        "No GPU was found, so page sizes are the host device's, but untied embedding tables are "
        "taken to be read in place, as on any GPU. Name the device (cuda or host) to plan for it.");
  } else {
    machine.assumptions.push_back(
        Format("The device is {} ({}).", info.name, Printable(info.description)));
  }
  if (!machine.memory.empty()) return;
  machine.memory = {info.is_host ? machine.ram : device->ReadMemory().free};
  machine.is_whole_card = true;
  machine.assumptions.push_back(
      Format("Its memory is the {} that is free now.", FormatSize(machine.memory.front())));
}

}  // namespace

Machine CompleteMachine(Machine machine, const std::string& device, std::optional<Bytes> ram) {
  const HostMemory host = ram ? HostMemory{*ram} : ReadHostMemory();
  machine.ram = host.available;
  machine.ram_limit = host.limit;
  machine.pinning_budget = WithEnvironment({}).pinning_budget;
  if (machine.pinning_budget) {
    machine.assumptions.push_back(Format("PAGER_PINNING_BUDGET lets {} of files be locked in RAM.",
                                         FormatSize(*machine.pinning_budget)));
  }
  const bool means_gpu = NamesGpu(device) || (device == "auto" && machine.is_whole_card);
  if (means_gpu && !machine.memory.empty()) {
    AssumeAnyGpu(machine);
    return machine;
  }
  try {
    AskDevice(machine, device);
  } catch (const Error&) {
    // A card that is too full to open is a good reason to plan.
    if (device != "auto" || machine.memory.empty()) throw;
    AssumeAnyGpu(machine);
  }
  return machine;
}

}  // namespace libpager
