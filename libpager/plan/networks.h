// Cuts models into what is paged as one: a network's consecutive blocks on one device.
#pragma once

#include <memory>

#include "libpager/plan/forecast.h"

namespace libpager {

struct Part {
  size_t device = 0;
  std::shared_ptr<const Manifest> manifest;
  std::vector<BlockForecast> blocks;  // Their weights are numbered as in `manifest`.
};

// A model, or one component of a pipeline.
struct Network {
  std::string name;
  Component component;
  bool is_in_pipeline = false;
  bool has_packed_cache = false;
  Bytes bytes = 0;
  std::optional<Seconds> compute;
  std::vector<Part> parts;
};

// Each device gets a share of every network that goes by its `room`. The result refers to the
// workload's manifests.
std::vector<Network> CutIntoNetworks(const Workload& workload, std::span<const Bytes> room);

}  // namespace libpager
