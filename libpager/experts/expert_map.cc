#include "libpager/experts/expert_map.h"

#include <algorithm>
#include <ranges>

#include "libpager/base/error.h"
#include "libpager/device/expert_slots.h"

namespace libpager {
namespace {

static_assert(PAGER_MOST_EXPERTS == kMostExperts && PAGER_MOST_PARTS == kMostExpertParts);

constexpr uint32_t kMostLayers = 4096;
constexpr Bytes kWidestStride = 16 * kGiB;
constexpr Bytes kBankAlignment = 512;

uint32_t Within(uint32_t value, uint32_t most, const char* name) {
  if (value == 0 || value > most)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "`{}` is {}, and must be from 1 to {}", name, value, most);
  return value;
}

std::vector<uint32_t> BanksOf(const pager_experts_options& options) {
  std::vector<uint32_t> banks;
  for (uint32_t part = 0; part < Within(options.part_count, kMostExpertParts, "part_count");
       ++part) {
    const uint32_t bank = options.banks != nullptr ? options.banks[part] : part;
    if (banks.empty() ? bank != 0 : bank - banks.back() > 1)
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "`banks` must count up from 0, but part {} has {}", part,
           bank);
    banks.push_back(bank);
  }
  return banks;
}

}  // namespace

ExpertMap::ExpertMap(const Manifest& manifest, const pager_experts_options& options)
    : layers_(Within(options.layer_count, kMostLayers, "layer_count")),
      experts_(Within(options.expert_count, kMostExperts, "expert_count")),
      routed_(Within(options.routed_count, experts_, "routed_count")),
      bank_of_(BanksOf(options)),
      strides_(bank_of_.back() + 1) {
  if (options.ranges == nullptr) Fail(PAGER_ERROR_INVALID_ARGUMENT, "`ranges` is NULL");
  ranges_.assign(options.ranges, options.ranges + size_t{layers_} * experts_ * parts());
  for (uint32_t layer = 0; layer < layers_; ++layer) {
    Check(manifest, layer);
    for (uint32_t part = 0; part < parts(); ++part) {
      strides_[BankOf(part)] =
          std::max(StrideOf(part), OffsetInSlot(layer, part) + RangesOf(layer)[part].bytes);
    }
  }
  for (uint32_t bank = 0; bank < strides_.size(); ++bank) {
    const Bytes stride = options.strides != nullptr ? options.strides[bank] : strides_[bank];
    if (stride < strides_[bank] || stride > kWidestStride) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "bank {} has a stride of {}, which must be from {} to {}",
           bank, stride, strides_[bank], kWidestStride);
    }
    strides_[bank] = stride;
  }
}

Bytes ExpertMap::OffsetInSlot(uint32_t layer, uint32_t part) const {
  Bytes offset = 0;
  for (; part > 0 && BankOf(part - 1) == BankOf(part); --part)
    offset += RangesOf(layer)[part - 1].bytes;
  return offset;
}

void ExpertMap::Check(const Manifest& manifest, uint32_t layer) const {
  const std::span<const pager_range> ranges = RangesOf(layer);
  if (std::ranges::max(ranges, {}, &pager_range::bytes).bytes == 0)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "the experts of layer {} are empty", layer);
  for (size_t index = 0; index < ranges.size(); ++index) {
    manifest.TensorOf(ranges[index]);
    if (const size_t part = index % parts(); ranges[index].bytes != ranges[part].bytes) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT,
           "part {} of layer {} has {} bytes in expert 0, and {} in expert {}", part, layer,
           ranges[part].bytes, ranges[index].bytes, index / parts());
    }
  }
}

std::vector<bool> ExpertMap::Weights(const Manifest& manifest) const {
  std::vector<bool> weights(manifest.weights().size());
  for (const pager_range& range : ranges_) weights[manifest.tensors()[range.tensor].weight] = true;
  return weights;
}

BankLayout ExpertMap::LayOut(uint32_t slots) const {
  BankLayout layout{.slots = slots,
                    .table_bytes = ExpertTables::BytesFor(layers_, experts_, parts(), slots)};
  layout.bytes = layout.table_bytes;
  for (const Bytes stride : strides_) {
    const Bytes offset = RoundUp(layout.bytes, kBankAlignment);
    layout.banks.push_back({offset, stride});
    layout.bytes = offset + slots * stride;
  }
  return layout;
}

uint32_t ExpertMap::SlotsIn(Bytes bytes, uint32_t most) const {
  const auto counts = std::views::iota(1U, most + 1);
  const auto fits = [&](uint32_t slots) { return LayOut(slots).bytes <= bytes; };
  return std::ranges::partition_point(counts, fits) - counts.begin();
}

}  // namespace libpager
