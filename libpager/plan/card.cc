#include "libpager/plan/card.h"

#include <algorithm>
#include <cmath>

namespace libpager {
namespace {

constexpr Bytes kLargestDefaultReserve = kGiB;
constexpr Bytes kLargestDefaultHeadroom = 512 * kMiB;  // About what a CUDA context takes.
constexpr Bytes kHalfPrecision = 2;
constexpr double kLargestCache = 0x1p52;  // Fits no card, and keeps sums exact.

int64_t CountBlocks(const Part& part) {
  return std::ranges::count_if(part.blocks, &BlockForecast::is_block);
}

double ShareOfLayers(const Network& network, const Part& part) {
  int64_t blocks = 0;
  for (const Part& each : network.parts) blocks += CountBlocks(each);
  return blocks > 0
             ? static_cast<double>(CountBlocks(part)) / static_cast<double>(blocks)
             : static_cast<double>(part.manifest->bytes()) / static_cast<double>(network.bytes);
}

}  // namespace

std::optional<KvCache> SizeKvCache(const Network& network, const Workload& workload) {
  const AttentionGeometry& attention = network.component.attention;
  const std::optional<uint64_t> elements = attention.ElementsPerToken();
  if (!elements || network.is_in_pipeline) return std::nullopt;
  KvCache cache{
      .context = workload.context.value_or(
          std::min<uint64_t>(kDefaultContext, attention.max_context.value_or(kDefaultContext))),
      .element_bytes = static_cast<Bytes>(attention.element_bytes.value_or(kHalfPrecision))};
  double bytes = 1;
  for (const uint64_t factor : {*elements, cache.element_bytes, cache.context, workload.batch}) {
    bytes *= static_cast<double>(factor);
  }
  cache.bytes = static_cast<Bytes>(std::min(bytes, kLargestCache));
  return cache;
}

std::vector<DeviceForecast> SetAsideOverhead(const Machine& machine) {
  std::vector<DeviceForecast> devices;
  for (const Bytes memory : machine.memory) {
    DeviceForecast& device = devices.emplace_back(DeviceForecast{.memory_bytes = memory});
    if (machine.is_whole_card) {
      device.reserve_bytes = machine.reserve.value_or(std::min(kLargestDefaultReserve, memory / 8));
      // On unified memory the whole system lives in the headroom.
      device.headroom_bytes = machine.headroom.value_or(
          machine.kind.is_unified ? memory / 8 : std::min(kLargestDefaultHeadroom, memory / 16));
    }
    device.budget_bytes = Less(memory, device.reserve_bytes + device.headroom_bytes);
  }
  return devices;
}

void SetAsideKvCaches(std::span<const Network> networks, const Workload& workload,
                      Schedule schedule, std::span<DeviceForecast> devices) {
  for (const Network& network : networks) {
    const std::optional<KvCache> cache = SizeKvCache(network, workload);
    if (!cache) continue;
    for (const Part& part : network.parts) {
      const auto bytes = static_cast<Bytes>(
          std::llround(static_cast<double>(cache->bytes) * ShareOfLayers(network, part)));
      Bytes& taken = devices[part.device].kv_cache_bytes;
      taken = schedule == Schedule::kTogether ? taken + bytes : std::max(taken, bytes);
    }
  }
  for (DeviceForecast& device : devices) {
    device.budget_bytes -= std::min(device.budget_bytes, device.kv_cache_bytes);
  }
}

}  // namespace libpager
