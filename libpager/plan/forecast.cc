#include "libpager/plan/forecast.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "libpager/base/error.h"
#include "libpager/plan/card.h"
#include "libpager/plan/caveats.h"
#include "libpager/plan/part_forecast.h"
#include "libpager/plan/simulation.h"

namespace libpager {
namespace {

constexpr size_t kMostDevices = 64;
constexpr Bytes kMostMemory = Bytes{1} << 52;  // Keeps every sum far from overflow.
constexpr Seconds kLongestCompute{1e9};

// Each probe makes whole plans, at a cost that goes by weights and pages. A model with many gets
// few probes to refine its answer, and needs few: small weights keep a plan close to the bound.
constexpr size_t kWorkAllowed = 40'000;
constexpr Bytes kUsualPage = 16 * kMiB;
constexpr Bytes kFirstStride = 20;  // Plans keep the link busy for all but about one part in this.
constexpr Bytes kPrecision = 200;   // Of the answer: one part in this.

void CheckSound(const Workload& workload, const Machine& machine) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw Error(PAGER_ERROR_INVALID_ARGUMENT, message);
  };
  require(!workload.models.empty(), "there is no model to plan for");
  require(!machine.memory.empty() && machine.memory.size() <= kMostDevices,
          "a plan is for 1 to 64 devices");
  require(std::max({std::ranges::max(machine.memory), machine.reserve.value_or(0),
                    machine.headroom.value_or(0)}) <= kMostMemory,
          "no device has over 4096 TiB of memory");
  require(
      machine.is_whole_card || !(machine.reserve || machine.headroom),
      "a reserve and headroom are taken from a whole card (vram); a budget is for weights alone");
  require(workload.batch > 0 && workload.context != 0U, "the context and the batch are at least 1");
  for (const std::optional<double> rate : {machine.link_rate, machine.disk_rate}) {
    require(!rate || (std::isfinite(*rate) && *rate >= kSlowestRate),
            "a rate is in bytes a second, such as 25e9, and at least 100000");
  }
  require(!workload.miss_rate || (*workload.miss_rate > 0 && *workload.miss_rate <= 1),
          "a miss rate is above 0 and at most 1, which is 100%");
  for (const Seconds compute : workload.compute) {
    require(compute.count() >= 0 && compute < kLongestCompute,
            "a compute time is in seconds, and not negative");
  }
}

// A step of a mixture reads every expert, which a token does not.
bool StepMakesAToken(const Network& network) {
  const AttentionGeometry& attention = network.component.attention;
  const bool generates =
      attention.layers ? !attention.layers->empty() : !attention.obstacle.empty();
  return generates && !network.is_in_pipeline && network.component.experts.value_or(1) <= 1;
}

// 0 if it is not known.
Seconds TimeOfAToken(const Simulation& simulation, const Network& network,
                     const NetworkForecast& forecast) {
  if (StepMakesAToken(network) && !forecast.is_lower_bound && forecast.step > Seconds{})
    return forecast.step;
  const bool is_cached = forecast.token && forecast.token->fits &&
                         (simulation.can_pin_models() || forecast.token->streamed_bytes == 0);
  if (!is_cached || !simulation.workload().miss_rate || !network.compute) return {};
  // A layer's misses cross before it computes.
  return *network.compute + forecast.token->link_time;
}

void Describe(const Simulation& simulation, const Network& network, NetworkForecast& forecast) {
  forecast.name = network.name;
  forecast.model_bytes = network.bytes;
  forecast.compute = network.compute;
  if (network.is_in_pipeline) forecast.kv_cache_bytes = 0;
  if (const std::optional<KvCache> cache = SizeKvCache(network, simulation.workload())) {
    if (!cache->layer_bytes.empty()) forecast.context = cache->context;
    forecast.kv_cache_bytes = cache->bytes;
  }
  if (forecast.parts.empty()) return;
  forecast.token = ExpectToken(network, forecast, simulation.workload(), simulation.link_rate());
  if (const Seconds token = TimeOfAToken(simulation, network, forecast); token > Seconds{})
    forecast.tokens_per_second = static_cast<double>(simulation.workload().batch) / token.count();
}

void SumUp(Forecast& forecast) {
  const bool together = forecast.schedule == Schedule::kTogether;
  forecast.kv_cache_bytes = 0;
  for (const NetworkForecast& network : forecast.networks) {
    forecast.model_bytes += network.model_bytes;
    forecast += network;
    std::optional<Bytes>& cache = forecast.kv_cache_bytes;
    if (!network.kv_cache_bytes) cache.reset();
    if (cache) {
      cache =
          together ? *cache + *network.kv_cache_bytes : std::max(*cache, *network.kv_cache_bytes);
    }
    if (network.compute) forecast.compute = forecast.compute.value_or(Seconds{}) + *network.compute;
    forecast.step += network.step;
    forecast.first_step += network.first_step;
    forecast.link_time += network.link_time;
    forecast.decode_time += network.decode_time;
    forecast.disk_time += network.disk_time;
    forecast.disk_bytes += network.disk_bytes;
    forecast.is_lower_bound |= network.is_lower_bound;
  }
  if (!together) {
    const Footprint& largest =
        *std::ranges::max_element(forecast.networks, {}, &Footprint::device_bytes);
    forecast.resident_bytes = largest.resident_bytes;
    forecast.ring_bytes = largest.ring_bytes;
    forecast.packed_bytes = largest.packed_bytes;
  }
  if (forecast.networks.size() == 1)
    forecast.tokens_per_second = forecast.networks.front().tokens_per_second;
  // They run one at a time, so one's compute cannot hide another's copies.
  if (forecast.fits) {
    forecast.limit = forecast.is_lower_bound
                         ? FindLimit(forecast)
                         : std::ranges::max_element(forecast.networks, {}, &StepTimes::step)->limit;
  }
}

// Below this, the link or the disk alone would take longer than the compute. Packing does not lower
// it: decoding what the link carries in a step is more than a negligible cost.
Bytes LowerBound(const Simulation& simulation) {
  const DeviceForecast& total = simulation.total();
  const auto needed = [&](Bytes read, Seconds compute) {
    const double seconds = compute.count() * (1 + kNegligibleCost);
    double deliverable = seconds * simulation.link_rate();
    if (const std::optional<double> disk_rate = simulation.machine().disk_rate) {
      deliverable = std::min(deliverable,
                             seconds * *disk_rate + static_cast<double>(simulation.HostBudget(0)));
    }
    return static_cast<Bytes>(std::max(0.0, static_cast<double>(read) - deliverable));
  };
  Bytes bound = 0;
  for (size_t i = 0; i < simulation.networks().size(); ++i) {
    const Bytes bytes = needed(simulation.StepBytes(i), *simulation.networks()[i].compute);
    bound = simulation.schedule() == Schedule::kTogether ? bound + bytes : std::max(bound, bytes);
  }
  return std::clamp(bound + total.bookkeeping_bytes, total.minimum_budget_bytes,
                    total.full_budget_bytes);
}

size_t WorkOfProbe(const Simulation& simulation) {
  size_t work = 1;
  for (const Network& network : simulation.networks()) {
    work += network.bytes / kUsualPage;
    for (const Part& part : network.parts) work += part.manifest->weights().size();
  }
  return work;
}

// Whether no network's step is slower than its compute by more than kNegligibleCost.
bool CostsNothing(std::span<const NetworkForecast> networks) {
  return std::ranges::all_of(networks, [](const NetworkForecast& network) {
    return network.compute && network.step <= *network.compute * (1 + kNegligibleCost);
  });
}

struct NoCostBudget {
  Bytes bytes = 0;
  Bytes disk_bytes = 0;  // That a step then reads from the disk.
};

// A total budget at which paging costs nothing, close above the smallest. Compute must be known.
NoCostBudget FindNoCostBudget(const Simulation& simulation) {
  Bytes low = LowerBound(simulation);
  NoCostBudget high{simulation.total().full_budget_bytes};
  const size_t work_of_probe = WorkOfProbe(simulation);
  size_t work = 0;
  const auto is_precise = [&] { return high.bytes - low <= high.bytes / kPrecision + 1; };
  const auto probe = [&](Bytes budget) {
    work += work_of_probe;
    const std::vector<NetworkForecast> networks = simulation.Play(simulation.Spread(budget));
    if (!CostsNothing(networks)) {
      low = budget;
      return false;
    }
    high = {budget};
    for (const NetworkForecast& network : networks) high.disk_bytes += network.disk_bytes;
    return true;
  };
  // Climb from the bound in growing strides until paging is free, then halve the last stride.
  Bytes stride = std::max((high.bytes - low) / kFirstStride, low / kPrecision) + 1;
  while (!is_precise() && low + stride < high.bytes && !probe(low + stride)) stride *= 2;
  while (!is_precise() && work + work_of_probe <= kWorkAllowed) probe(low + (high.bytes - low) / 2);
  return high;
}

void AddNoCostBudget(const Simulation& simulation, Forecast& forecast) {
  NoCostBudget found = FindNoCostBudget(simulation);
  // The search stops a little above the smallest, which must not contradict the plan at hand.
  if (forecast.fits && forecast.total.budget_bytes < found.bytes &&
      CostsNothing(forecast.networks)) {
    found = {forecast.total.budget_bytes, forecast.disk_bytes};
  }
  forecast.no_cost_budget_bytes = found.bytes;
  if (found.disk_bytes > 0 && !simulation.machine().disk_rate) {
    forecast.unknown.push_back(
        Format("disk rate: the budget at which paging costs nothing holds only if the disk "
               "reads {} within a step.",
               FormatSize(found.disk_bytes)));
  }
}

}  // namespace

const char* NameOf(Limit limit) {
  constexpr std::array kNames{"unknown", "compute", "link", "disk", "memory"};
  return kNames[static_cast<size_t>(limit)];
}

void DeviceForecast::operator+=(const DeviceForecast& other) {
  memory_bytes += other.memory_bytes;
  kv_cache_bytes += other.kv_cache_bytes;
  reserve_bytes += other.reserve_bytes;
  headroom_bytes += other.headroom_bytes;
  budget_bytes += other.budget_bytes;
  bookkeeping_bytes += other.bookkeeping_bytes;
  minimum_budget_bytes += other.minimum_budget_bytes;
  full_budget_bytes += other.full_budget_bytes;
}

Forecast MakeForecast(const Workload& workload, const Machine& machine) {
  CheckSound(workload, machine);
  const Simulation simulation(workload, machine);
  Forecast forecast;
  forecast.is_whole_card = machine.is_whole_card;
  forecast.schedule = simulation.schedule();
  forecast.link_rate = simulation.link_rate();
  forecast.devices = simulation.devices();
  forecast.fits = true;
  std::vector<Bytes> budgets;
  for (const DeviceForecast& device : forecast.devices) {
    forecast.fits &= device.budget_bytes >= device.minimum_budget_bytes;
    budgets.push_back(device.budget_bytes);
  }
  if (forecast.fits) forecast.networks = simulation.Play(budgets);
  forecast.networks.resize(simulation.networks().size());
  for (size_t i = 0; i < forecast.networks.size(); ++i) {
    Describe(simulation, simulation.networks()[i], forecast.networks[i]);
    for (const PartForecast& part : forecast.networks[i].parts)
      forecast.devices[part.device].bookkeeping_bytes = part.bookkeeping_bytes;
  }
  for (const DeviceForecast& device : forecast.devices) forecast.total += device;
  forecast.host_budget_bytes = simulation.HostBudget(forecast.total.budget_bytes);
  SumUp(forecast);
  AddCaveats(simulation, forecast);
  if (forecast.compute) AddNoCostBudget(simulation, forecast);
  return forecast;
}

std::vector<CurvePoint> StepCurve(const Workload& workload, const Machine& machine, int count) {
  CheckSound(workload, machine);
  const Simulation simulation(workload, machine);
  const Bytes least = simulation.total().minimum_budget_bytes;
  const Bytes span = simulation.total().full_budget_bytes - least;
  std::vector<CurvePoint> curve;
  for (int i = 0; i < count; ++i) {
    CurvePoint& point = curve.emplace_back(CurvePoint{least + span * i / (count - 1)});
    for (const NetworkForecast& network : simulation.Play(simulation.Spread(point.budget))) {
      point.step += network.step;
    }
  }
  return curve;
}

}  // namespace libpager
