#include "libpager/plan/simulation.h"

#include <numeric>

#include "libpager/os/direct_file.h"
#include "libpager/plan/card.h"
#include "libpager/plan/host_plan.h"
#include "libpager/plan/packing_choice.h"
#include "libpager/plan/part_forecast.h"
#include "libpager/plan/sources.h"

namespace libpager {
namespace {

double Ratio(Bytes part, Bytes whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

Simulation::Simulation(const Workload& workload, const Machine& machine)
    : workload_(workload), machine_(machine), devices_(SetAsideOverhead(machine)) {
  std::vector<Bytes> room;
  room.reserve(devices_.size());
  for (const DeviceForecast& device : devices_) room.push_back(device.budget_bytes);
  networks_ = CutIntoNetworks(workload, room);
  const bool has_pipeline = std::ranges::any_of(networks_, &Network::is_in_pipeline);
  schedule_ = workload.schedule.value_or(has_pipeline ? Schedule::kInTurn : Schedule::kTogether);
  if (machine.is_whole_card) SetAsideKvCaches(networks_, workload, schedule_, devices_);

  for (const Network& network : networks_) model_bytes_ += network.bytes;
  Bytes budget = 0;
  for (const DeviceForecast& device : devices_) {
    budget += device.budget_bytes;
    if (machine.kind.is_unified) overhead_in_ram_ += device.kv_cache_bytes + device.reserve_bytes;
  }
  OpenModels(HostRoom(HostBudget(budget)));
  for (size_t i = 0; i < devices_.size(); ++i) {
    DeviceForecast& device = devices_[i];
    device.bookkeeping_bytes = pagers_[i].Bookkeeping();
    device.minimum_budget_bytes = pagers_[i].MinimumBudget();
    device.full_budget_bytes = std::max(pagers_[i].FullBudget(), device.minimum_budget_bytes);
    total_ += device;
  }
}

// The files come first in both of the host's budgets, and copies get what they leave. Unless the
// driver locks the files, a page's copy may also take its place in the page cache.
void Simulation::OpenModels(Bytes host_room) {
  const DeviceKind& kind = machine_.kind;
  const Bytes wanted = kind.is_host
                           ? 0
                           : machine_.pinning_budget.value_or(
                                 machine_.host_budget.value_or(DefaultHostBudget(machine_.ram)));
  const Bytes pinning = std::min(wanted, machine_.pinning_cap.value_or(wanted));
  const DevicePlanner::Host host{std::min(pinning, host_room), host_room, model_bytes_ > host_room};
  Bytes registered = kind.registers_files && !host.is_pool ? std::min(pinning, model_bytes_) : 0;
  can_pin_models_ = model_bytes_ <= (kind.is_host ? host_room : host.lockable);
  host_.disk_rate = machine_.disk_rate;
  if (host.is_pool) host_.pool = host_room;
  host_.pinnable =
      host.is_pool ? host.lockable : std::min(pinning - registered, host_room - model_bytes_);
  const Bytes beside_files = host_.pinnable;
  pagers_.assign(devices_.size(), DevicePlanner(kind, schedule_, host));
  for (const Network& network : networks_) {
    std::vector<size_t>& models = models_.emplace_back();
    for (const Part& part : network.parts) {
      const Bytes its_own = std::min(registered, part.manifest->bytes());
      registered -= its_own;
      models.push_back(pagers_[part.device].Open(*part.manifest, its_own, host_.pinnable));
    }
  }
  if (!kind.registers_files) host_.pinnable += host.lockable - beside_files;
}

double Simulation::decoder_rate() const {
  return std::min(kUsualDecoderOverLink * link_rate(), kFastestDecoder);
}

Bytes Simulation::StepBytes(size_t network) const {
  Bytes bytes = 0;
  for (size_t i = 0; i < models_[network].size(); ++i) {
    bytes += pagers_[networks_[network].parts[i].device].StepBytes(models_[network][i]);
  }
  return bytes;
}

Bytes Simulation::HostBudget(Bytes total_budget) const {
  if (machine_.host_budget) return *machine_.host_budget;
  // The host device's frames are RAM too, unless it only stands in for a GPU.
  const bool shares_ram =
      machine_.kind.is_unified || (machine_.kind.is_host && !machine_.kind.reads_tables_in_place);
  const Bytes frames =
      shares_ram ? RamForDevice(machine_.kind.is_unified, total_budget, model_bytes_) : 0;
  return AutomaticHostBudget(Less(machine_.ram, frames + overhead_in_ram_));
}

std::vector<Bytes> Simulation::Spread(Bytes total_budget) const {
  if (devices_.size() == 1) return {total_budget};
  const double way = Ratio(total_budget - total_.minimum_budget_bytes,
                           total_.full_budget_bytes - total_.minimum_budget_bytes);
  std::vector<Bytes> budgets;
  for (const DeviceForecast& device : devices_) {
    const auto span = static_cast<double>(device.full_budget_bytes - device.minimum_budget_bytes);
    budgets.push_back(device.minimum_budget_bytes + static_cast<Bytes>(span * way));
  }
  return budgets;
}

std::vector<NetworkForecast> Simulation::Play(std::span<const Bytes> budgets) const {
  Plans plans;
  for (size_t i = 0; i < pagers_.size(); ++i) plans.push_back(pagers_[i].PlanFor(budgets[i]));
  std::vector<NetworkForecast> forecasts;
  forecasts.reserve(networks_.size());
  HostSupply host = host_;
  for (size_t i = 0; i < networks_.size(); ++i) forecasts.push_back(PlayNetwork(i, plans, host));
  AddDisk(forecasts, HostBudget(std::reduce(budgets.begin(), budgets.end())));
  for (NetworkForecast& forecast : forecasts) forecast.limit = FindLimit(forecast);
  return forecasts;
}

NetworkForecast Simulation::PlayNetwork(size_t index, const Plans& plans, HostSupply& host) const {
  const Network& network = networks_[index];
  NetworkForecast forecast;
  forecast.compute = network.compute;
  forecast.is_lower_bound = !network.compute;
  host.has_packed_cache = network.has_packed_cache;
  const Seconds compute = network.compute.value_or(Seconds{});
  for (size_t i = 0; i < network.parts.size(); ++i) {
    const Part& part = network.parts[i];
    const size_t model = models_[index][i];
    const DevicePlanner::Planned& planned = plans[part.device][model];
    const double share = Ratio(pagers_[part.device].StepBytes(model), StepBytes(index));
    // While the other devices compute, this one can fill its ring.
    const Pace pace{planned.shares,        compute * share, link_rate(),
                    compute * (1 - share), kCopyOverhead,   decoder_rate()};
    const SteadyPlan steady =
        FindSteadyPlan(planned, pace, host, machine_.kind.packing == PackingUse::kAlways);
    host.pinnable -= steady.pinned_bytes;
    if (host.pool) *host.pool -= steady.pinned_bytes;
    const PartForecast& played = forecast.parts.emplace_back(PlayPart(part, planned, steady, pace));
    forecast += played;
    // A page is read, and kept, in whole blocks of the disk.
    forecast.file_bytes +=
        steady.file_bytes + (played.is_crowded_out ? 0 : steady.file_pages * kDirectBlock);
    const Seconds own_time = played.timeline.step - pace.pause;
    forecast.step += own_time;
    forecast.first_step += played.is_crowded_out
                               ? own_time
                               : SimulateFirstStep(planned.plans.front(), planned.layout, pace);
    for (const Interval& copy : played.timeline.copies) forecast.link_time += copy.end - copy.start;
  }
  forecast.decode_time = Seconds(static_cast<double>(forecast.decoded_bytes) / decoder_rate());
  return forecast;
}

void Simulation::AddDisk(std::span<NetworkForecast> forecasts, Bytes host_budget) const {
  Bytes room = HostRoom(host_budget);
  if (model_bytes_ <= room) return;
  Bytes all_streamed = 0;
  for (const NetworkForecast& forecast : forecasts) {
    all_streamed += forecast.file_bytes;
    room = Less(room, forecast.pinned_copy_bytes);
  }
  for (size_t i = 0; i < forecasts.size(); ++i) {
    NetworkForecast& forecast = forecasts[i];
    const Bytes streamed = forecast.file_bytes;
    const bool alone = schedule_ == Schedule::kInTurn;
    const Bytes rivals = alone ? streamed : all_streamed;
    const Bytes page = std::ranges::max(forecast.parts, {}, &PartForecast::page_bytes).page_bytes;
    const Bytes kept = Portion(room - ReadAheadBytes(room, rivals, page), streamed, rivals);
    forecast.disk_bytes = Less(streamed, kept);
    // In turn, RAM goes to whichever runs, and it keeps only what all the others' streams leave.
    const Bytes warm = alone ? Less(room, all_streamed - streamed) : kept;
    forecast.first_step_disk_bytes = Less(StepBytes(i), std::min(warm, streamed));
    if (!machine_.disk_rate) {
      forecast.is_lower_bound |= forecast.disk_bytes > 0;
      continue;
    }
    const auto time = [&](Bytes bytes) {
      return Seconds(static_cast<double>(bytes) / *machine_.disk_rate);
    };
    forecast.disk_time = time(forecast.disk_bytes);
    forecast.step = std::max(forecast.step, forecast.disk_time);
    forecast.first_step = std::max(forecast.first_step, time(forecast.first_step_disk_bytes));
  }
}

Limit FindLimit(const StepTimes& times) {
  if (times.link_time == Seconds{}) return Limit::kCompute;
  if (times.is_lower_bound) return Limit::kUnknown;
  // Several links work at once, so their summed time may exceed a step that never waits.
  if (times.step <= *times.compute * (1 + kNegligibleCost)) return Limit::kCompute;
  const Seconds on_device = *times.compute + times.decode_time;
  if (times.disk_time > std::max(times.link_time, on_device)) return Limit::kDisk;
  return times.link_time > on_device ? Limit::kLink : Limit::kCompute;
}

}  // namespace libpager
