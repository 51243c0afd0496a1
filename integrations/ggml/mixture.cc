#include "integrations/ggml/mixture.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <string_view>

namespace libpager::ggml {
namespace {

using Layer = Mixture::Layer;

// With more tokens or slots than these, CUDA's choice of kernel can go by the number of experts.
constexpr size_t kMostTokens = 4;
constexpr uint64_t kMostSlots = 6000;
constexpr uint32_t kMostRouted = 8;  // Unless a graph shows more.

int DimensionOf(const Weight& weight) {
  const std::string_view name = weight.tensor->name;
  if (name.ends_with("_exps.weight") && ggml_n_dims(weight.tensor) == 3) return 2;
  return name.ends_with("_exps.bias") && ggml_n_dims(weight.tensor) == 2 ? 1 : 0;
}

uint64_t ExpertsIn(const Weight& weight) { return weight.tensor->ne[DimensionOf(weight)]; }
uint64_t BytesOfOne(const Weight& weight) { return weight.tensor->nb[DimensionOf(weight)]; }

std::string_view RoleOf(const Weight* weight) {
  const std::string_view name = weight->tensor->name;
  return name.substr(name.find('.', sizeof "blk"));
}

bool AreAlike(const Weight* one, const Weight* other) {
  return RoleOf(one) == RoleOf(other) && ggml_are_same_shape(one->tensor, other->tensor) &&
         (one->padding > 0) == (other->padding > 0);
}

bool CanBeCached(const Layer& layer) {
  const uint64_t experts = ExpertsIn(*layer[0]);
  const auto has_padding = [](const Weight* one) { return one->padding > 0; };
  return experts <= PAGER_MOST_EXPERTS &&
         layer.size() + std::ranges::count_if(layer, has_padding) <= PAGER_MOST_PARTS &&
         std::ranges::all_of(layer, [&](const Weight* one) {
           return ExpertsIn(*one) == experts && one->padding <= BytesOfOne(*one);
         });
}

struct Stride {
  uint64_t bytes;
  uint64_t least;
};

// Kernels count a stride in blocks of the layer's type, and are chosen by its alignment. Gate and
// up are fused only if theirs are equal.
Stride StrideOf(const std::vector<Layer>& layers, size_t bank) {
  uint64_t least = 0;
  uint64_t unit = 1;
  for (const Layer& layer : layers) {
    for (const Weight* one : layer) {
      if (!ggml_are_same_shape(one->tensor, layer[bank]->tensor)) continue;
      const ggml_type type = one->tensor->type;
      const uint64_t alignment = std::gcd(BytesOfOne(*one), ggml_is_quantized(type) ? 16 : 256);
      least = std::max(least, BytesOfOne(*one) + one->padding);
      unit = std::lcm(unit, std::lcm(ggml_type_size(type), alignment));
    }
  }
  return {(least + unit - 1) / unit * unit, least};
}

// Blocks of many sizes have no small common multiple.
bool WasteLittle(const std::vector<Layer>& layers) {
  Stride sum{};
  for (size_t bank = 0; bank < layers[0].size(); ++bank) {
    const auto [bytes, least] = StrideOf(layers, bank);
    sum = {sum.bytes + bytes, sum.least + least};
  }
  return sum.bytes <= sum.least + sum.least / 2;
}

}  // namespace

std::optional<int> BlockOf(const ggml_tensor& tensor) {
  const std::string_view name = tensor.name;
  int block = 0;
  if (!name.starts_with("blk.")) return {};
  const auto [end, error] = std::from_chars(name.data() + 4, name.data() + name.size(), block);
  return error == std::errc() && *end == '.' ? std::optional(block) : std::nullopt;
}

std::vector<Layer> Mixture::FindLayers(std::deque<Weight>& weights) {
  std::map<int, Layer> blocks;
  for (Weight& weight : weights) {
    weight.stack.reset();
    const std::optional<int> block = BlockOf(*weight.tensor);
    if (block && DimensionOf(weight) > 0) blocks[*block].push_back(&weight);
  }
  std::vector<Layer> layers;
  for (auto& [block, layer] : blocks) {
    std::ranges::sort(layer, {}, RoleOf);
    if (!CanBeCached(layer) || !(layers.empty() || std::ranges::equal(layer, layers[0], AreAlike)))
      continue;
    layers.push_back(layer);
    if (!WasteLittle(layers)) layers.pop_back();
  }
  for (uint32_t layer = 0; layer < layers.size(); ++layer) {
    for (uint32_t bank = 0; Weight * weight : layers[layer])
      weight->stack = {layer, bank++, DimensionOf(*weight)};
  }
  if (layers.size() < blocks.size()) {
    Say(std::to_string(blocks.size() - layers.size()) +
        " layers of experts differ too much from the others to share their cache, and are paged "
        "whole");
  }
  return layers;
}

void Mixture::Open(uint32_t routed) {
  const auto experts = static_cast<uint32_t>(ExpertsIn(*layers_[0][0]));
  std::vector<uint32_t> banks;
  std::vector<uint64_t> strides;
  most_slots_ = kMostSlots;
  for (const Weight* weight : layers_[0]) {
    banks.insert(banks.end(), weight->padding > 0 ? 2 : 1, weight->stack->bank);
    strides.push_back(StrideOf(layers_, weight->stack->bank).bytes);
  }
  std::vector<pager_range> ranges;
  for (const Layer& layer : layers_) {
    for (uint32_t expert = 0; expert < experts; ++expert) {
      for (const Weight* weight : layer) {
        const uint64_t bytes = BytesOfOne(*weight);
        ranges.push_back({weight->id, expert * bytes, bytes});
        // What is read past a row meets zeros, so it only has to be numbers: the next expert's.
        if (weight->padding > 0)
          ranges.push_back({weight->id, (expert + 1) % experts * bytes, weight->padding});
      }
    }
    for (const Weight* weight : layer) {  // Kernels count blocks in 32 bits.
      const uint64_t blocks = strides[weight->stack->bank] / ggml_type_size(weight->tensor->type);
      most_slots_ = std::min(most_slots_, INT32_MAX / blocks);
    }
  }
  // A warm-up may route to every expert.
  cache_.emplace(vbar_,
                 pager_experts_options{
                     .layer_count = static_cast<uint32_t>(layers_.size()),
                     .expert_count = experts,
                     .part_count = static_cast<uint32_t>(banks.size()),
                     .routed_count = routed < experts ? routed : std::min(experts, kMostRouted),
                     .ranges = ranges.data(),
                     .banks = banks.data(),
                     .strides = strides.data()});
}

pager::Lease Mixture::Pin(uint32_t layer, const int32_t* ids, uint32_t routed, size_t tokens,
                          int32_t*& slots, void* stream) {
  if (!cache_) Open(routed);
  if (layer == 0 && has_too_many_) has_too_many_ = Stats().cached_slots >= most_slots_;
  const bool gathers = std::ranges::all_of(layers_[layer], [](const Weight* one) {
    return one->stack->dimension == 1 || ggml_is_quantized(one->tensor->type);
  });
  if (slots != nullptr && gathers && tokens <= kMostTokens && !has_too_many_) {
    pager::Lease lease = cache_->Pin(layer, ids, slots, routed * tokens, stream);
    has_too_many_ = lease.Bank(0).slot_count > most_slots_;
    if (!has_too_many_) return lease;
    lease.Unpin();
  }
  slots = nullptr;
  return cache_->PinStacks(layer, ids, routed * tokens, stream);
}

}  // namespace libpager::ggml
