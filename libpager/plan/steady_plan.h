// Which plan a pager ends up with, and where the pages that stream then come from.
#pragma once

#include "libpager/plan/device_planner.h"

namespace libpager {

// What the host has left for a model's pages that stream.
struct HostSupply {
  Bytes pinnable = 0;
  std::optional<Bytes> pool;  // All the RAM that there is for them, if it cannot hold the files.
  std::optional<double> disk_rate;
  bool has_packed_cache = false;  // A pool reads it.
};

struct SteadyPlan {
  Plan plan;               // A packed page with no copy and no cache is a raw one here.
  Bytes pinned_bytes = 0;  // Of the copies.
  // What a step reads from files, since it has no copy.
  Bytes file_bytes = 0;
  Bytes file_pages = 0;
  bool lacked_ram = false;  // For a packed page, under this plan or one that was tried before.
  Bytes staged_bytes = 0;   // The part of that which the CPU copies first.
};

// Shows the pager's PackingChoice the steps that it would measure at this pace.
SteadyPlan FindSteadyPlan(const DevicePlanner::Planned& planned, const Pace& pace,
                          const HostSupply& host, bool always_packs);

}  // namespace libpager
