#pragma once

#include "libpager/plan/steady_plan.h"

namespace libpager {

inline constexpr double kDefaultLinkRate = 25e9;  // PCIe 4.0 x16.
inline constexpr Seconds kCopyOverhead{4e-6};     // Measured on an H100.
inline constexpr double kFastestDecoder = 950e9;  // Measured on an H100 and an H200.

// A workload set up on a machine, whose steps can then be played at any budget.
class Simulation {
 public:
  // Refers to both arguments.
  Simulation(const Workload& workload, const Machine& machine);

  const Workload& workload() const { return workload_; }
  const Machine& machine() const { return machine_; }
  Schedule schedule() const { return schedule_; }
  double link_rate() const { return machine_.link_rate.value_or(kDefaultLinkRate); }
  double decoder_rate() const;
  const std::vector<Network>& networks() const { return networks_; }
  const std::vector<DeviceForecast>& devices() const { return devices_; }
  const DeviceForecast& total() const { return total_; }

  // Whether the device can read all of the models in RAM, as an expert cache does.
  bool can_pin_models() const { return can_pin_models_; }

  // What one step of a network reads, on all devices.
  Bytes StepBytes(size_t network) const;

  // The RAM for the models' bytes, while the devices have this budget in all.
  Bytes HostBudget(Bytes total_budget) const;

  // Divides a total so that each device is equally far from its minimum to its full budget.
  std::vector<Bytes> Spread(Bytes total_budget) const;

  // The bytes and times of each network. Every device's budget is at least its minimum.
  std::vector<NetworkForecast> Play(std::span<const Bytes> budgets) const;

 private:
  using Plans = std::vector<std::vector<DevicePlanner::Planned>>;  // By device, then by model.

  void OpenModels(Bytes host_room);
  NetworkForecast PlayNetwork(size_t index, const Plans& plans, HostSupply& host) const;
  void AddDisk(std::span<NetworkForecast> forecasts, Bytes host_budget) const;

  const Workload& workload_;
  const Machine& machine_;
  Schedule schedule_;
  std::vector<DeviceForecast> devices_;
  DeviceForecast total_;
  Bytes model_bytes_ = 0;
  Bytes overhead_in_ram_ = 0;  // What unified memory holds beside the weights.
  HostSupply host_;            // Before any page has a copy.
  bool can_pin_models_ = false;
  std::vector<Network> networks_;
  std::vector<DevicePlanner> pagers_;
  std::vector<std::vector<size_t>> models_;  // Of each network's parts, in their pagers.
};

// What takes longest, as far as that can be told.
Limit FindLimit(const StepTimes& times);

}  // namespace libpager
