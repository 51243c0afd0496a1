// The machines that the simulated GPU can act as.
#include <cstdio>
#include <cstdlib>
#include <map>

#include "libpager/device/hip_abi.h"
#include "tests/sim/sim.h"

namespace libpager::sim {
namespace {

constexpr uint64_t kGibibytes = 1ULL << 30;

Config Rocm(int major, int minor, Bugs bugs = {}) {
  const int version = hip::Version(major, minor);
  return {.name = "Simulated Radeon",
          .version = version,
          .bugs = bugs,
          .virtual_memory = version >= hip::kFirstWithVirtualMemory,
          .host_virtual_memory = version >= hip::Version(7, 1)};
}

Config GeForce() {
  return {.name = "Simulated RTX 3060",
          .compute_capability = 86,
          .memory = 12 * kGibibytes,
          .display_part = 32,
          .read_only_registration = false};
}

Config Wsl() {
  Config config = GeForce();
  config.pinnable_bytes = kGibibytes;
  config.full_error = cuda::kNotReady;
  return config;
}

// The same card on Windows, with 16 GiB of RAM.
Config Wddm() {
  Config config = GeForce();
  config.wddm = true;
  config.pinnable_bytes = 8 * kGibibytes;
  return config;
}

Config RadeonUnderWddm() {
  Config config = Rocm(7, 1, {.unmap_waits = true});
  config.wddm = true;
  config.pinnable_bytes = Wddm().pinnable_bytes;
  return config;
}

// Its memory is set aside in the firmware, and is more than the RAM that is left.
Config StrixHalo() {
  Config config = Rocm(7, 1, {.unmap_waits = true});
  config.name = "Simulated Radeon 8060S";
  config.integrated = true;
  config.memory = 96 * kGibibytes;
  return config;
}

// Windows adds half of the RAM that is left.
Config StrixHaloUnderWddm() {
  Config config = StrixHalo();
  config.wddm = true;
  config.pinnable_bytes = Wddm().pinnable_bytes;
  config.percent_from_ram = 33;
  return config;
}

Config EightCards() {
  Config config{.devices = 8};
  for (int card = 0; card < config.devices; ++card)
    config.memories.push_back((8 + card) * kGibibytes);
  return config;
}

}  // namespace

Config Profile(std::string_view name) {
  using Leak = Bugs::Leak;
  const std::map<std::string_view, Config> profiles{
      {"", {}},
      {"v100",
       {.name = "Simulated V100",
        .version = 11040,
        .compute_capability = 70,
        .memory = 16 * kGibibytes,
        .host_virtual_memory = false,
        .stream_ids = false}},
      {"turing",
       {.name = "Simulated RTX 2060", .compute_capability = 75, .memory = 6 * kGibibytes}},
      {"gb10",
       {.name = "Simulated GB10",
        .compute_capability = 121,
        .integrated = true,
        .memory = 121 * kGibibytes}},
      {"vgpu", {.name = "Simulated vGPU", .virtual_memory = false, .host_virtual_memory = false}},
      {"no_kernels", {.compute_capability = 0}},
      {"eight", EightCards()},
      {"geforce", GeForce()},
      {"wsl", Wsl()},
      {"wddm", Wddm()},
      {"rocm_wddm", RadeonUnderWddm()},
      {"strix_halo", StrixHalo()},
      {"strix_halo_wddm", StrixHaloUnderWddm()},
      {"rocm", Rocm(7, 1, {.unmap_waits = true})},
      // No runtime is known whose unmap returns at once. These show what else the self-test finds.
      {"rocm_quick_unmap", Rocm(7, 1)},
      {"rocm_5_2", Rocm(5, 2)},
      {"rocm_6_0", Rocm(6, 0)},
      {"rocm_leaks", Rocm(6, 4, {.leak = Leak::kForGood})},
      {"rocm_leaks_while_reserved", Rocm(7, 2, {.leak = Leak::kWhileReserved})},
      {"rocm_fragile_ranges", Rocm(6, 3, {.fragile_ranges = true})},
      {"rocm_mixed_sizes", Rocm(7, 1, {.refuses_mixed_sizes = true})},
      {"rocm_fresh_mappings", Rocm(7, 1, {.loses_first_write = true})},
      {"rocm_incoherent_aliases", Rocm(7, 1, {.incoherent_aliases = true})},
  };
  if (const auto found = profiles.find(name); found != profiles.end()) return found->second;
  std::fprintf(stderr, "simulated GPU: no profile is named %s\n", std::string(name).c_str());
  std::_Exit(2);
}

}  // namespace libpager::sim
