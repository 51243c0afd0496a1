#pragma once

#include "libpager/plan/networks.h"
#include "libpager/plan/packed_plan.h"

namespace libpager {

// Lays out, divides and plans for one device, as its pager would.
class DevicePlanner {
 public:
  struct Planned {
    Layout layout;
    std::vector<Plan> plans;  // The raw one, and then any that pack.
    const Cycle* cycle;
    std::span<const double> shares;  // Of each use in the part's compute.
    PageId registered_pages = 0;  // The first so many lie in files that the driver has registered.
    bool pins_pages = false;      // Whether pages that stream may get pinned copies.
    bool copies_raw_pages = false;  // Raw ones too, unless they are registered.
    Bytes table_copy_bytes = 0;
    Bytes bookkeeping_bytes = 0;  // Of its whole device.
    PackedSizes sizes;
  };

  struct Host {
    Bytes lockable;  // In all.
    Bytes room;
    bool is_pool;  // The room cannot hold all the models.
  };

  DevicePlanner(const DeviceKind& kind, Schedule schedule, Host host)
      : kind_(kind), schedule_(schedule), host_(host) {}

  // Adds a model, of which the first `registered` bytes are registered with the driver. Copies of
  // its tables are taken out of `pinnable`. Returns its index.
  size_t Open(const Manifest& manifest, Bytes registered, Bytes& pinnable);

  // What one step of a model reads.
  Bytes StepBytes(size_t index) const { return models_[index].step_bytes; }

  Bytes Bookkeeping() const { return BookkeepingWith({}); }  // While no page has a pinned copy.
  Bytes MinimumBudget() const;
  Bytes FullBudget() const;  // The smallest at which nothing streams.

  // One for each model. `budget` is at least the minimum.
  std::vector<Planned> PlanFor(Bytes budget) const;

 private:
  struct Model {
    const Manifest* manifest;
    Bytes registered_bytes;
    Bytes table_copy_bytes;
    Cycle cycle;
    std::vector<double> shares;
    Bytes step_bytes = 0;
  };

  Layout LayOut(const Model& model, Bytes budget) const;
  Bytes FramesWanted(Bytes budget) const;
  Bytes BookkeepingWith(std::span<const Planned> planned) const;
  std::vector<uint32_t> DivideUnits(std::span<const Planned> planned, Bytes budget) const;
  std::vector<Planned> Prepare(Bytes budget) const;

  DeviceKind kind_;
  Schedule schedule_;
  Host host_;
  std::vector<Model> models_;
};

}  // namespace libpager
