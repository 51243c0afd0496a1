#pragma once

#include <numeric>
#include <set>

#include "tests/support/captured_step.h"

namespace libpager::test {

// Each layer has a dense weight, a fused stack for the experts' first part, and one tensor for
// each expert's second part, whose size is odd and differs between layers.
struct Mixture : TestModel {
  static constexpr uint32_t kLayers = 4;
  static constexpr uint32_t kExperts = 16;
  static constexpr uint32_t kRouted = 3;
  static constexpr uint32_t kTensorsInLayer = 2 + kExperts;

  explicit Mixture(Bytes granularity, char mask = '\xff')
      : TestModel(Sizes(granularity), Declare, mask), part_bytes(PartBytes(granularity)) {
    for (uint32_t layer = 0; layer < kLayers; ++layer) {
      for (uint32_t expert = 0; expert < kExperts; ++expert) {
        const uint32_t own = Dense(layer) + 2 + expert;
        ranges.push_back({Stack(layer), expert * part_bytes, part_bytes});
        ranges.push_back({own, 0, contents[own].size()});
      }
    }
  }

  static uint32_t Dense(uint32_t layer) { return layer * kTensorsInLayer; }
  static uint32_t Stack(uint32_t layer) { return Dense(layer) + 1; }
  pager_experts_options Options() const {
    return {.layer_count = kLayers,
            .expert_count = kExperts,
            .part_count = 2,
            .routed_count = kRouted,
            .ranges = ranges.data(),
            .banks = has_one_bank ? kOneBank.data() : nullptr};
  }
  std::string Part(uint32_t layer, uint64_t expert, uint32_t part) const {
    const pager_range& range =
        ranges[(uint64_t{layer} * kExperts + std::min<uint64_t>(expert, kExperts - 1)) * 2 + part];
    return expert < kExperts ? contents[range.tensor].substr(range.offset, range.bytes)
                             : std::string(range.bytes, '\0');
  }

  const Bytes part_bytes;
  std::vector<pager_range> ranges;
  bool has_one_bank = false;

 private:
  static constexpr std::array<uint32_t, 2> kOneBank{0, 0};

  static Bytes PartBytes(Bytes granularity) { return std::max(granularity, 68 * kKiB); }
  static std::vector<Bytes> Sizes(Bytes granularity) {
    std::vector<Bytes> sizes;
    for (uint32_t layer = 0; layer < kLayers; ++layer) {
      sizes.push_back(PartBytes(granularity));
      sizes.push_back(kExperts * PartBytes(granularity));
      sizes.insert(sizes.end(), kExperts, 1000 + 3 * layer);
    }
    return sizes;
  }
  static void Declare(uint32_t id, pager_tensor& tensor, const std::string& /*content*/) {
    if (id % kTensorsInLayer > 0) tensor.flags = PAGER_TENSOR_ROUTED;
  }
};

// Plays an engine's layer: its ids come from the device, and it copies out what it is given with no
// wait. One can be queued again once it has been checked.
template <typename Id = int32_t>
class RoutedLayer {
 public:
  RoutedLayer(Link& link, const Mixture& model, uint32_t layer, size_t count)
      : link_(link),
        model_(model),
        layer_(layer),
        count_(count),
        on_host_(link, 2 * id_bytes()),
        numbers_(link.device().Allocate(3 * id_bytes())) {}
  ~RoutedLayer() { link_.device().Free(numbers_, 3 * id_bytes()); }

  void Route(const std::vector<Id>& ids) { std::ranges::copy(ids, this->ids().begin()); }

  // The routing of `next`, if there is one, is its guess.
  void Queue(pager::Experts& experts, void* stream, bool as_stacks = false,
             const RoutedLayer* next = nullptr) {
    Device& device = link_.device();
    device.Upload(Typed(stream), numbers_, on_host_.data(), id_bytes());
    if (next != nullptr)
      device.Upload(Typed(stream), numbers_ + 2 * id_bytes(), next->on_host_.data(), id_bytes());
    auto* const numbers = reinterpret_cast<Id*>(numbers_);
    pager::Lease lease = as_stacks ? experts.PinStacks(layer_, numbers, count_, stream)
                                   : experts.Pin(layer_, numbers, numbers + count_, count_, stream);
    if (next != nullptr) experts.Guess(lease, layer_ + 1, numbers + 2 * count_, count_);
    device.Download(Typed(stream), on_host_.data() + id_bytes(),
                    numbers_ + (as_stacks ? 0 : id_bytes()), id_bytes());
    for (uint32_t part = 0; part < (model_.has_one_bank ? 1 : 2); ++part) {
      const pager_bank bank = banks_[part] = lease.Bank(part);
      const Bytes bytes = bank.slot_count * bank.stride;
      if (bytes > std::exchange(sizes_[part], bytes)) copies_[part].emplace(link_, bytes);
      device.Download(Typed(stream), copies_[part]->data(), reinterpret_cast<Address>(bank.address),
                      bytes);
    }
    lease.Unpin();
  }

  // Once its stream has finished.
  void Check() const {
    std::set<std::tuple<Id, Id, uint32_t>> checked;
    for (size_t index = 0; index < count_; ++index) {
      const Id slot = ids().data()[count_ + index];
      for (uint32_t part = 0; part < 2 && checked.emplace(ids()[index], slot, part).second;
           ++part) {
        const uint32_t bank = model_.has_one_bank ? 0 : part;
        ASSERT_LT(static_cast<uint64_t>(slot), banks_[bank].slot_count);
        const std::string expected = model_.Part(layer_, ids()[index], part);
        const auto* found = reinterpret_cast<const char*>(copies_[bank]->data()) +
                            slot * banks_[bank].stride + (part - bank) * model_.part_bytes;
        EXPECT_TRUE(expected == std::string_view(found, expected.size()))
            << "part " << part << " of expert " << ids()[index] << " in layer " << layer_;
      }
    }
  }

 private:
  Bytes id_bytes() const { return count_ * sizeof(Id); }
  std::span<Id> ids() const { return {reinterpret_cast<Id*>(on_host_.data()), count_}; }

  Link& link_;
  const Mixture& model_;
  const uint32_t layer_;
  const size_t count_;
  const PinnedBuffer on_host_;  // The ids, and then their slots.
  const Address numbers_;       // The same on the device, and then a guess.
  std::array<pager_bank, 2> banks_{};
  std::array<Bytes, 2> sizes_{};
  std::array<std::optional<PinnedBuffer>, 2> copies_;
};

}  // namespace libpager::test
