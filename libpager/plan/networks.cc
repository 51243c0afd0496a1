#include "libpager/plan/networks.h"

#include <numeric>

#include "libpager/base/error.h"
#include "libpager/model/names.h"

namespace libpager {
namespace {

struct WeightRange {
  WeightId begin;
  WeightId end;
};

std::string_view BlockOfWeight(const ModelView& model, WeightId id) {
  return id < model.weights.size() ? std::string_view(model.weights[id].block) : "";
}

std::shared_ptr<const Manifest> Slice(const Manifest& whole, WeightRange range) {
  if (range.end - range.begin == whole.weights().size()) return {std::shared_ptr<void>(), &whole};
  auto slice = std::make_shared<Manifest>();
  for (WeightId id = range.begin; id < range.end; ++id) {
    const Weight& weight = whole.weights()[id];
    for (const TensorId tensor : weight.tensors) {
      slice->Add(whole.tensors()[tensor], weight.name, weight.kind);
    }
  }
  std::vector<WeightId> order;
  for (const WeightId id : whole.Order()) {
    if (id >= range.begin && id < range.end) order.push_back(id - range.begin);
  }
  slice->SetOrder(std::move(order));
  return slice;
}

// A table stands alone, since it may be read in place.
std::vector<BlockForecast> ListBlocks(const ModelView& model, WeightRange range) {
  const std::vector<Weight>& weights = model.manifest->weights();
  std::vector<BlockForecast> blocks;
  for (WeightId id = range.begin; id < range.end; ++id) {
    const std::string_view block = BlockOfWeight(model, id);
    if (id == range.begin || block != BlockOfWeight(model, id - 1) ||
        weights[id].kind == WeightKind::kTable || weights[id - 1].kind == WeightKind::kTable) {
      blocks.push_back({.name = block.empty() ? weights[id].name : std::string(block),
                        .is_block = !block.empty(),
                        .first_weight = id - range.begin});
    }
    ++blocks.back().weight_count;
    blocks.back().bytes += weights[id].bytes;
  }
  return blocks;
}

// A block goes to the device in whose share of the bytes its middle lies.
std::vector<Part> SplitAcrossDevices(const ModelView& model, WeightRange range, Bytes bytes,
                                     std::span<const Bytes> room) {
  const double all_room = std::accumulate(room.begin(), room.end(), 0.0);
  std::vector<Part> parts;
  WeightId next = range.begin;
  Bytes placed = 0;
  double room_so_far = 0;
  for (size_t device = 0; device < room.size(); ++device) {
    room_so_far += static_cast<double>(room[device]);
    const bool is_last = device + 1 == room.size();
    const WeightId first = next;
    while (next < range.end) {
      const std::string_view block = BlockOfWeight(model, next);
      WeightId end = next;
      Bytes size = 0;
      do {
        size += model.manifest->weights()[end++].bytes;
      } while (end < range.end && !block.empty() && BlockOfWeight(model, end) == block);
      const Bytes middle = placed + size / 2;
      if (!is_last &&
          static_cast<double>(middle) * all_room >= static_cast<double>(bytes) * room_so_far) {
        break;
      }
      placed += size;
      next = end;
    }
    if (next == first) continue;
    parts.push_back(
        {device, Slice(*model.manifest, {first, next}), ListBlocks(model, {first, next})});
  }
  return parts;
}

void AddNetworks(const ModelView& model, std::span<const Bytes> room,
                 std::vector<Network>& networks) {
  if (model.manifest->bytes() == 0) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} has no weights to plan for", Printable(model.name));
  }
  const std::vector<Weight>& weights = model.manifest->weights();
  const size_t count = std::max<size_t>(model.components.size(), 1);
  for (size_t i = 0; i < count; ++i) {
    Network network{.component = model.components.empty() ? Component{} : model.components[i]};
    const Component& component = network.component;
    network.is_in_pipeline = !component.name.empty();
    network.has_packed_cache = model.has_packed_cache;
    network.name = network.is_in_pipeline ? component.name : model.name;
    // Weights that a caller added to an opened model belong to its last component.
    const WeightRange range{component.first_weight,
                            i + 1 == count ? static_cast<WeightId>(weights.size())
                                           : component.first_weight + component.weight_count};
    for (WeightId id = range.begin; id < range.end; ++id) network.bytes += weights[id].bytes;
    if (network.bytes == 0) continue;
    network.parts = SplitAcrossDevices(model, range, network.bytes, room);
    networks.push_back(std::move(network));
  }
}

}  // namespace

std::vector<Network> CutIntoNetworks(const Workload& workload, std::span<const Bytes> room) {
  std::vector<Network> networks;
  for (const ModelView& model : workload.models) AddNetworks(model, room, networks);

  const std::vector<Seconds>& compute = workload.compute;
  if (compute.size() > 1 && compute.size() != networks.size()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "there are {} compute times; give one, or one for each of: {}", compute.size(),
         ListOf(networks, &Network::name));
  }
  for (size_t i = 0; i < networks.size() && !compute.empty(); ++i) {
    networks[i].compute = compute[compute.size() == 1 ? 0 : i];
  }
  return networks;
}

}  // namespace libpager
