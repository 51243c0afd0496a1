#include "libpager/plan/part_forecast.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace libpager {
namespace {

std::vector<BlockForecast> MapBlocks(const Part& part, const DevicePlanner::Planned& planned,
                                     const std::vector<bool>& streams) {
  const Manifest& manifest = *part.manifest;
  std::vector<Bytes> streamed(manifest.weights().size());
  for (const Segment& segment : planned.layout.segments()) {
    if (segment.is_padding || !streams[planned.layout.PageAt(segment.vbar_offset)]) continue;
    streamed[manifest.tensors()[segment.tensor].weight] += segment.bytes;
  }
  std::vector<bool> in_cycle(manifest.weights().size());
  for (const Use& use : *planned.cycle) in_cycle[use.weight] = true;

  std::vector<BlockForecast> blocks = part.blocks;
  for (BlockForecast& block : blocks) {
    const WeightId first = block.first_weight;
    block.read_in_place = manifest.weights()[first].kind == WeightKind::kTable && !in_cycle[first];
    // Its edge may share a page that streams, but nothing reads that copy.
    if (block.read_in_place) continue;
    for (WeightId i = 0; i < block.weight_count; ++i) block.streamed_bytes += streamed[first + i];
  }
  return blocks;
}

}  // namespace

PartForecast PlayPart(const Part& part, const DevicePlanner::Planned& planned,
                      const SteadyPlan& steady, const Pace& pace) {
  const Plan& plan = steady.plan;
  PartForecast forecast;
  forecast.device = part.device;
  forecast.page_bytes = planned.layout.unit_bytes();
  forecast.is_crowded_out = plan.slot_count == 0 && plan.streamed_bytes > 0;
  forecast.resident_bytes = plan.resident_bytes;
  forecast.ring_bytes = plan.ring_bytes;
  forecast.bookkeeping_bytes = planned.bookkeeping_bytes;
  forecast.could_pack = planned.plans.size() > 1;
  forecast.lacks_ram_to_pack = steady.lacked_ram;
  forecast.packed_bytes = plan.buffer_bytes;
  forecast.pinned_copy_bytes = planned.table_copy_bytes + steady.pinned_bytes;
  forecast.streamed_bytes = plan.streamed_bytes;
  forecast.decoded_bytes = plan.decoded_bytes;
  forecast.staged_bytes = steady.staged_bytes;
  forecast.timeline = Simulate(plan, planned.layout, pace);
  std::vector<bool> streams(planned.layout.page_count());
  for (const Fill& fill : plan.fills) {
    if (fill.streams() && !IsKeptPacked(plan, fill.page)) streams[fill.page] = true;
  }
  forecast.blocks = MapBlocks(part, planned, streams);
  return forecast;
}

std::optional<TokenForecast> ExpectToken(const Network& network, const NetworkForecast& forecast,
                                         const Workload& workload, double link_rate) {
  const Component& component = network.component;
  if (!component.experts || !component.active_experts) return std::nullopt;
  double active = std::min(1.0, static_cast<double>(*component.active_experts) /
                                    static_cast<double>(*component.experts));
  if (workload.miss_rate) active = 1 - std::pow(1 - active, static_cast<double>(workload.batch));
  double read = 0;
  double streamed = 0;
  double all_experts = 0;
  double all_absent = 0;
  double layer = 0;  // The routed experts of one.
  double spare = std::numeric_limits<double>::infinity();
  for (size_t i = 0; i < network.parts.size(); ++i) {
    double dense = 0;
    double experts = 0;
    double largest = 0;
    for (const Weight& weight : network.parts[i].manifest->weights()) {
      largest = std::max(largest, static_cast<double>(weight.bytes));
      if (weight.kind == WeightKind::kTable) continue;
      (weight.kind != WeightKind::kDense ? experts : dense) += static_cast<double>(weight.bytes);
    }
    // Every token reads the dense weights, so they are the first to stay.
    const auto room = static_cast<double>(forecast.parts[i].device_bytes());
    read += dense + active * experts;
    layer += active * experts / static_cast<double>(std::max<int64_t>(component.block_count, 1));
    if (room < dense + experts) spare = std::min(spare, room - largest);
    const double absent = std::clamp(dense + experts - room, 0.0, experts);
    const double missed = workload.miss_rate && absent > 0 ? *workload.miss_rate * experts : absent;
    streamed += std::max(0.0, dense - room) + active * missed;
    all_experts += experts;
    all_absent += absent;
  }
  return TokenForecast{static_cast<Bytes>(read), static_cast<Bytes>(streamed),
                       Seconds(streamed / link_rate), layer <= spare,
                       1 - all_absent / std::max(all_experts, 1.0)};
}

}  // namespace libpager
