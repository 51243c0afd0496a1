#include "libpager/plan/device_planner.h"

#include <map>

#include "libpager/plan/bookkeeping.h"
#include "libpager/plan/packed_estimate.h"
#include "libpager/plan/ring.h"
#include "libpager/plan/shares.h"
#include "libpager/plan/sources.h"

namespace libpager {
namespace {

// Files are registered in their order of use.
PageId PagesWithin(const Layout& layout, Bytes bytes) {
  PageId page = 0;
  for (; page < layout.page_count() && layout.Payload(page) <= bytes; ++page)
    bytes -= layout.Payload(page);
  return page;
}

bool AnyPacks(const PackedSizes& sizes) {
  return std::ranges::any_of(sizes.pages, [](Bytes bytes) { return bytes > 0; });
}

}  // namespace

size_t DevicePlanner::Open(const Manifest& manifest, Bytes registered, Bytes& pinnable) {
  std::map<TensorId, Bytes> copies;
  Cycle cycle = GuessCycle(manifest, [&](TensorId id) {
    const Tensor& tensor = manifest.tensors()[id];
    if (!kind_.reads_tables_in_place || host_.is_pool || !LiesReadableInPlace(tensor)) return false;
    if (kind_.is_host || copies.contains(id)) return true;
    if (kind_.registers_files) return tensor.bytes <= registered;  // A table comes first.
    if (tensor.bytes > pinnable) return false;
    pinnable -= copies[id] = tensor.bytes;
    return true;
  });
  Model& model = models_.emplace_back(Model{&manifest, registered, 0, std::move(cycle)});
  for (const auto& [id, bytes] : copies) model.table_copy_bytes += bytes;
  model.shares = ComputeShares(manifest, model.cycle);
  for (const Use& use : model.cycle) model.step_bytes += manifest.weights()[use.weight].bytes;
  return models_.size() - 1;
}

// A model that pins any page is charged for all of them.
Bytes DevicePlanner::BookkeepingWith(std::span<const Planned> planned) const {
  if (kind_.is_host) return 0;
  Bytes vbar_bytes = 0;
  Bytes registered = 0;
  Bytes copies = 0;
  for (size_t i = 0; i < models_.size(); ++i) {
    const Model& model = models_[i];
    vbar_bytes += model.manifest->bytes();
    registered += model.registered_bytes;
    const bool pins_pages = !planned.empty() && planned[i].pins_pages;
    copies += pins_pages ? model.manifest->bytes() : model.table_copy_bytes;
  }
  const Bytes pinned = registered + std::min(host_.is_pool ? vbar_bytes : copies, host_.lockable);
  return BookkeepingBytes(vbar_bytes, pinned, kind_.granularity);
}

Layout DevicePlanner::LayOut(const Model& model, Bytes budget) const {
  const Bytes bytes = model.manifest->bytes();
  const Bytes bookkeeping = kind_.is_host ? 0 : BookkeepingBytes(bytes, bytes, kind_.granularity);
  return ChooseLayout(*model.manifest, Less(budget, bookkeeping), kind_.granularity, kind_.path);
}

Bytes DevicePlanner::MinimumBudget() const {
  Bytes minimum = 0;
  for (const Model& model : models_) {
    minimum = std::max(minimum, LayOut(model, 0).minimum_budget());
  }
  return minimum + Bookkeeping();
}

Bytes DevicePlanner::FramesWanted(Bytes budget) const {
  const bool is_shared = schedule_ == Schedule::kTogether && models_.size() > 1;
  Bytes wanted = 0;
  for (const Model& model : models_) {
    const Layout layout = LayOut(model, budget);
    if (is_shared) {
      wanted += layout.bytes();  // A claim includes the tables that are read in place.
    } else {
      const Bytes used =
          RingPlanner(layout, model.cycle, /*starts=*/{}).units_used() * layout.unit_bytes();
      wanted = std::max({wanted, used, layout.minimum_budget()});
    }
  }
  return RoundUp(wanted, kind_.granularity);
}

Bytes DevicePlanner::FullBudget() const {
  Bytes budget = 0;
  for (const Model& model : models_) budget = std::max(budget, model.step_bytes);
  // A larger budget may bring larger pages, which round up further.
  for (;;) {
    const Bytes needed = FramesWanted(budget) + Bookkeeping();
    if (needed <= budget) return budget;
    budget = needed;
  }
}

std::vector<uint32_t> DevicePlanner::DivideUnits(std::span<const Planned> planned,
                                                 Bytes budget) const {
  std::vector<Claim> claims;
  for (const Planned& one : planned)
    claims.push_back({.minimum = one.layout.minimum_budget(), .wanted = one.layout.bytes()});
  const Bytes frame_budget = RoundDown(budget - BookkeepingWith(planned), kind_.granularity);
  const std::vector<Bytes> shares = schedule_ == Schedule::kTogether
                                        ? DivideBudget(frame_budget, claims)
                                        : std::vector(claims.size(), frame_budget);
  std::vector<uint32_t> units(planned.size());
  for (size_t i = 0; i < planned.size(); ++i) units[i] = planned[i].layout.UnitsIn(shares[i]);
  return units;
}

// All but the plans. A model that streams starts to pin once it finds a page that packs or is
// staged, even if it then stays raw.
std::vector<DevicePlanner::Planned> DevicePlanner::Prepare(Bytes budget) const {
  std::vector<Planned> planned;
  Bytes minimum = 0;
  for (const Model& model : models_) {
    Planned& one =
        planned.emplace_back(Planned{LayOut(model, budget), {}, &model.cycle, model.shares});
    if (kind_.packing != PackingUse::kOff && !model.manifest->HasRoutedWeights())
      one.sizes = EstimatePackedSizes(*model.manifest, one.layout, kind_.granularity);
    one.registered_pages = PagesWithin(one.layout, model.registered_bytes);
    one.copies_raw_pages = !host_.is_pool;
    one.table_copy_bytes = model.table_copy_bytes;
    minimum = std::max(minimum, one.layout.minimum_budget());
  }
  const std::vector<uint32_t> units = DivideUnits(planned, budget);
  for (size_t i = 0; i < models_.size() && host_.lockable > 0; ++i) {
    Planned& one = planned[i];
    const bool is_staged = one.copies_raw_pages && one.registered_pages < one.layout.page_count();
    if (!is_staged && !AnyPacks(one.sizes)) continue;
    const RingPlanner ring(one.layout, *one.cycle, /*starts=*/{});
    one.pins_pages = units[i] >= ring.widest_use() && units[i] < ring.units_used();
    if (minimum + BookkeepingWith(planned) > budget) one.pins_pages = false;
  }
  return planned;
}

std::vector<DevicePlanner::Planned> DevicePlanner::PlanFor(Bytes budget) const {
  std::vector<Planned> planned = Prepare(budget);
  const std::vector<uint32_t> units = DivideUnits(planned, budget);
  for (size_t i = 0; i < models_.size(); ++i) {
    const Model& model = models_[i];
    const Manifest& manifest = *model.manifest;
    const Layout& layout = planned[i].layout;
    planned[i].bookkeeping_bytes = BookkeepingWith(planned);
    std::vector<Plan>& plans = planned[i].plans;
    const bool is_staged =
        !kind_.is_host && (host_.is_pool ? host_.lockable < host_.room / 2
                                         : model.registered_bytes < manifest.bytes() / 2);
    const bool by_host = is_staged || kind_.path == MemoryPath::kUnaliased;
    plans.push_back(MakePlan(manifest, layout, model.cycle, units[i],
                             by_host ? Fills::kByHost : Fills::kDirect));
    const PackedSizes& sizes = planned[i].sizes;
    if (!AnyPacks(sizes)) continue;
    for (Plan& packed : MakePackedPlans(manifest, layout, model.cycle, units[i], sizes)) {
      if (IsWorthOffering(packed, plans.front())) plans.push_back(std::move(packed));
    }
  }
  return planned;
}

}  // namespace libpager
