#include <cstdlib>

#include "libpager/base/format.h"
#include "tools/pagerctl/doctor.h"

namespace libpager {
namespace {

constexpr double kSlowLink = 10e9;  // Below PCIe 3.0 x16.

using Advice = std::vector<std::string>;

void AboutMissingGpus(const Diagnosis& diagnosis, Advice& advice) {
  if (std::ranges::count_if(diagnosis.backends, &BackendFinding::available) <= 1) {
    advice.emplace_back(
        "No GPU is usable, so models page on the host device. If this machine has one, install "
        "NVIDIA's driver or ROCm (ROCM_PATH says where, or HIP_PATH on Windows), and in a "
        "container pass the device in.");
  }
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    advice.push_back(
        Format("{} is '{}', which hides and renumbers GPUs. Name one by its UUID to be sure of it.",
               name, Printable(value)));
  }
}

void AboutGpu(const Diagnosis& diagnosis, const DeviceFinding& gpu, Advice& advice) {
  const auto say = [&](const std::string& text) { advice.push_back(gpu.info.name + ": " + text); };
  if (gpu.info.path == MemoryPath::kPlain) {
    say("weights move whole. Give a budget with room for a few of the largest weight.");
  } else if (gpu.info.path == MemoryPath::kUnaliased) {
    say("every step maps pages anew, and graphs cannot stream. If `PAGER_MEMORY_PATH=aliased "
        "pagerctl stress` passes, keep that setting.");
  }
  if (gpu.memory.free < gpu.memory.total / 2 && !gpu.info.is_unified) {
    say(Format("other programs hold {} of its memory.",
               FormatSize(gpu.memory.total - gpu.memory.free)));
  }
  if (gpu.info.wddm && !gpu.info.wddm->memory) {
    say("Windows' budget cannot be read, so an overflow into RAM may go unseen. If steps become "
        "slow, give a lower budget.");
  }
  if (gpu.info.is_unified) {
    if (gpu.memory.total <= diagnosis.host.total) return;
    return say(
        "it has more memory than the host has RAM. If that is set aside in the firmware, set "
        "PAGER_UNIFIED=0.");
  }
  if (gpu.link.registered == 0 && diagnosis.disk_rate) {
    say("nothing is copied straight from the page cache, so what streams gets a second copy in "
        "pinned memory. Leave it the RAM.");
  }
  if (gpu.link.fastest() < kSlowLink) {
    say("the link is slower than PCIe 3.0 x16. Check the slot, and the lanes that it has.");
  }
}

void AboutHost(const Diagnosis& diagnosis, Advice& advice) {
  if (diagnosis.host.is_limited_by_cgroup()) {
    advice.push_back(Format("{} leaves {} of RAM. Raise it if a model streams more than that.",
                            Printable(diagnosis.host.limit), FormatSize(diagnosis.host.available)));
  }
  if (!diagnosis.disk_rate)
    advice.emplace_back("Name a folder that you can write to, with --folder.");
}

}  // namespace

std::vector<std::string> Advise(const Diagnosis& diagnosis) {
  Advice advice;
  AboutMissingGpus(diagnosis, advice);
  for (const BackendFinding& backend : diagnosis.backends) {
    for (const DeviceFinding& device : backend.devices) {
      if (device.problem.empty() && !device.info.is_host) AboutGpu(diagnosis, device, advice);
    }
  }
  AboutHost(diagnosis, advice);
  return advice;
}

}  // namespace libpager
