#include "libpager/api/machine.h"

#include "libpager/base/error.h"
#include "libpager/base/options.h"
#include "libpager/device/open.h"
#include "libpager/device/wddm.h"
#include "libpager/os/host_memory.h"
#include "libpager/plan/packing_choice.h"

namespace libpager {
namespace {

// `cap` is this machine's, which does not hold for RAM that the caller has replaced.
void ApplyWddm(Machine& machine, Bytes margin, Bytes cap) {
  machine.pinning_cap = machine.ram_limit.empty() ? WddmPinningCap(machine.ram) : cap;
  // A budget has no headroom, and on unified memory the default is far more.
  const bool is_card = machine.is_whole_card || machine.memory.empty();
  if (is_card && (machine.headroom || !machine.kind.is_unified))
    machine.headroom = std::max(machine.headroom.value_or(0), margin);
  machine.assumptions.push_back(
      Format("It runs under WDDM, so up to {} of RAM is pinned, and any budget gives way to keep "
             "{} of the one that Windows sets free.",
             FormatSize(*machine.pinning_cap), FormatSize(margin)));
}

void AssumeAnyGpu(Machine& machine, const Options& options) {
  const bool is_wddm = UsesWddm();
  machine.kind = {.path = options.memory_path.value_or(UsualPathOf(options.device)),
                  .is_unified = options.unified.value_or(false),
                  .registers_files = options.registration.value_or(!is_wddm)};
  machine.assumptions.push_back(Format("The device is a GPU, which maps memory in units of {}.",
                                       FormatSize(machine.kind.granularity)));
  if (is_wddm) {
    ApplyWddm(machine, WddmMargin(std::ranges::max(machine.memory)),
              WddmPinningCap(ReadHostMemory().total));
  }
  if (machine.kind.registers_files && !machine.kind.is_unified) {
    machine.assumptions.emplace_back(
        "Its driver registers files. For one that does not, such as a GeForce's, plan with "
        "PAGER_REGISTRATION=0.");
  }
}

void AskDevice(Machine& machine, const Options& options) {
  Log log;
  const std::unique_ptr<Device> device = OpenDevice(options, log);
  const DeviceInfo& info = device->info();
  // People plan on a laptop for a card elsewhere, so a budget alone does not mean the host device.
  const bool stands_in = info.is_host && options.device == "auto" && !machine.memory.empty();
  machine.kind = {info.granularity,
                  info.is_host,
                  stands_in || !info.is_host,
                  info.path,
                  stands_in ? options.unified.value_or(false) : info.is_unified,
                  info.registers_files};
  if (stands_in) {
    machine.assumptions.emplace_back(
        "No GPU was found, so page sizes and packing are the host device's, but untied embedding "
        "tables are taken to be read in place, as on any GPU. Name the device (cuda or host) to "
        "plan for it.");
  } else {
    machine.assumptions.push_back(
        Format("The device is {} ({}).", info.name, Printable(info.description)));
  }
  if (info.pinning_cap) ApplyWddm(machine, info.margin, *info.pinning_cap);
  if (!machine.memory.empty()) return;
  const DeviceMemory memory = info.is_host ? DeviceMemory{machine.ram} : device->ReadMemory();
  // What is free of unified memory goes by this machine's RAM, which the caller may have replaced.
  const bool ram_is_given = info.is_unified && machine.ram_limit.empty();
  machine.memory.assign(1, ram_is_given ? std::min(memory.total, machine.ram) : memory.free);
  machine.is_whole_card = true;
  machine.assumptions.push_back(
      Format("Its memory is the {} that is free now.", FormatSize(machine.memory.front())));
}

void FindDevice(Machine& machine, const Options& options) {
  const std::string& device = options.device;
  const bool means_gpu = NamesGpu(device) || (device == "auto" && machine.is_whole_card);
  if (means_gpu && !machine.memory.empty()) return AssumeAnyGpu(machine, options);
  try {
    AskDevice(machine, options);
  } catch (const Error&) {
    // A card that is too full to open is a good reason to plan.
    if (device != "auto" || machine.memory.empty()) throw;
    AssumeAnyGpu(machine, options);
  }
}

void ShareOnePool(Machine& machine) {
  machine.kind.reads_tables_in_place = false;
  machine.pinning_budget = 0;
  for (Bytes& memory : machine.memory) {
    if (machine.is_whole_card) memory = std::min(memory, machine.ram);
  }
  machine.assumptions.emplace_back(
      "Memory is unified: the device's is the host's RAM, counted once. No file is locked, and "
      "what stays on the device has no second copy.");
}

}  // namespace

Machine CompleteMachine(Machine machine, const std::string& device, std::optional<Bytes> ram) {
  return CompleteMachine(std::move(machine), device, ram ? HostMemory{*ram} : ReadHostMemory());
}

Machine CompleteMachine(Machine machine, const std::string& device, const HostMemory& host) {
  machine.ram = host.available;
  machine.ram_limit = host.limit;
  const Options options = WithEnvironment({.device = device, .host_budget = machine.host_budget});
  machine.host_budget = options.host_budget;
  machine.pinning_budget = options.pinning_budget;
  if (machine.pinning_budget) {
    machine.assumptions.push_back(Format("PAGER_PINNING_BUDGET lets {} of files be locked in RAM.",
                                         FormatSize(*machine.pinning_budget)));
  }
  FindDevice(machine, options);
  machine.kind.packing = PackingOn(options, machine.kind.is_host, machine.kind.path);
  if (machine.kind.is_unified) ShareOnePool(machine);
  if (machine.kind.path != MemoryPath::kAliased) {
    machine.assumptions.push_back(
        Format("It takes the {} memory path.", NameOf(machine.kind.path)));
  }
  return machine;
}

}  // namespace libpager
