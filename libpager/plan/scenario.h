// What a forecast is asked about: some models, how they are used, and a machine.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "libpager/base/options.h"
#include "libpager/model/open.h"

namespace libpager {

// The traits of a device that change a plan. The defaults are a GPU's.
struct DeviceKind {
  Bytes granularity = 2 * kMiB;
  bool is_host = false;  // Then no driver keeps books, and no file is locked in RAM.
  bool reads_tables_in_place = true;
  MemoryPath path = MemoryPath::kAliased;
  bool is_unified = false;  // Its memory is the host's RAM.
  bool registers_files = true;
  PackingUse packing = PackingUse::kAuto;  // Off where the pager would not pack.
};

// What is left empty here gets a default that the forecast states, or is unknown.
struct Machine {
  DeviceKind kind;
  std::vector<Bytes> memory;     // Of each device.
  bool is_whole_card = false;    // `memory` is not for weights alone.
  std::optional<Bytes> reserve;  // Of each whole card, for activations.
  std::optional<Bytes> headroom;
  std::optional<double> link_rate;  // Bytes a second, to each device.
  std::optional<double> disk_rate;
  Bytes ram = 0;          // Available on the host.
  std::string ram_limit;  // The file that says so. Empty if the figure was given.
  std::optional<Bytes> pinning_budget;
  std::optional<Bytes> pinning_cap;  // The system's, whatever the budgets.
  std::optional<Bytes> host_budget;
  std::vector<std::string> assumptions;  // Of whoever filled this in.
};

// A model that somebody else owns. One that a caller declared has only a manifest.
struct ModelView {
  std::string name;
  const Manifest* manifest = nullptr;
  std::span<const WeightDescription> weights;
  std::span<const Component> components;
  bool has_packed_cache = false;
};

enum class Schedule {
  kTogether,  // They take turns step by step, and share the budget.
  kInTurn,    // Each runs many steps with the whole budget, then gives way.
};

struct Workload {
  std::vector<ModelView> models;
  std::optional<Schedule> schedule;  // By default in turn if there is a pipeline, else together.
  // Of one unpaged step: none, one for all, or one for each model or component of a pipeline.
  std::vector<Seconds> compute;
  std::optional<uint64_t> context;
  uint64_t batch = 1;
  std::optional<double> miss_rate;  // Of a mixture's expert cache. `compute` is then a token's.
};

}  // namespace libpager
