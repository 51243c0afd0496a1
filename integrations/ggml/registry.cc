// What ggml loads: a device for each stock one that can be paged.
#include <cstdlib>
#include <deque>
#include <string_view>

#include "integrations/ggml/backend.h"

namespace libpager::ggml {
namespace {

using namespace std::string_view_literals;

// ggml itself compares only a number that seldom changes.
void RequireOurVersion() {
  const std::string_view running = ggml_version();
  const bool is_alike = running.substr(0, running.find('-')) == PAGER_GGML_VERSION &&
                        ggml_op_name(GGML_OP_MUL_MAT_ID) == "MUL_MAT_ID"sv &&
                        ggml_op_name(GGML_OP_TRANSPOSE) == "TRANSPOSE"sv &&
                        ggml_tensor_overhead() - sizeof(ggml_tensor) == 4 * sizeof(size_t);
  if (is_alike) return;
  throw std::runtime_error("this plug-in was built for ggml " PAGER_GGML_VERSION
                           ", and this program has another (" +
                           std::string(running) + ", commit " + ggml_commit() +
                           "): build it again, with -Dggml=THAT_PROGRAMS_SOURCE");
}

void RequireOneStreamOnEachGpu() {
  const char* streams = std::getenv("GGML_CUDA_GRAPH_OPT");
  if (streams != nullptr && std::strtol(streams, nullptr, 10) != 0)
    throw std::runtime_error("cannot page with GGML_CUDA_GRAPH_OPT, which reorders work: unset it");
  if (std::getenv("GGML_CUDA_DEVICES") != nullptr)
    throw std::runtime_error("cannot page with GGML_CUDA_DEVICES, which splits a GPU: unset it");
}

std::deque<Device>& Devices(ggml_backend_reg_t registry) {
  return *static_cast<std::deque<Device>*>(registry->context);
}

void AddDevices(ggml_backend_reg_t registry) {
  std::deque<Device>& devices = Devices(registry);
  std::string others;
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_t stock = ggml_backend_dev_get(index);
    const std::string kind = ggml_backend_reg_name(ggml_backend_dev_backend_reg(stock));
    const auto type = ggml_backend_dev_type(stock);
    if (kind == "CUDA" || kind == "ROCm") {
      devices.emplace_back(registry, devices.size(), stock,
                           kind == "CUDA" ? Vendor::kCuda : Vendor::kHip);
    } else if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
      others = kind;
    }
  }
  if (!devices.empty()) return;
  if (!others.empty())
    throw std::runtime_error("cannot page on " + others + ": use a build for CUDA or ROCm");
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) throw std::runtime_error("ggml has loaded no back end to page with");
  devices.emplace_back(registry, 0, cpu, Vendor::kHost);
}

// It is never destroyed, since models may be freed as the program exits.
ggml_backend_reg_t MakeRegistry() {
  RequireOurVersion();
  RequireOneStreamOnEachGpu();
  auto devices = std::make_unique<std::deque<Device>>();
  auto registry = std::make_unique<ggml_backend_reg>(ggml_backend_reg{
      .api_version = GGML_BACKEND_API_VERSION,
      .iface = {.get_name = [](ggml_backend_reg_t) { return "PAGER"; },
                .get_device_count = [](ggml_backend_reg_t self) { return Devices(self).size(); },
                .get_device = [](ggml_backend_reg_t self,
                                 size_t index) { return Devices(self)[index].handle(); },
                .get_proc_address = [](ggml_backend_reg_t,
                                       const char* name) { return FindSetter(name); }},
      .context = devices.get()});
  AddDevices(registry.get());
  for (Device& device : *devices) device.WatchStockAllocations();
  registry->context = devices.release();
  return registry.release();
}

}  // namespace
}  // namespace libpager::ggml

extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  using namespace libpager::ggml;
  static ggml_backend_reg* const registry = Guarded<ggml_backend_reg_t>(nullptr, MakeRegistry);
  return registry;
}
