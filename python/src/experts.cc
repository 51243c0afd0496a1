#include "python/src/experts.h"

namespace libpager::python {

Experts::Experts(pager_vbar* vbar, uint32_t layers, uint32_t experts, uint32_t routed,
                 const std::vector<Range>& ranges, const std::vector<uint32_t>& banks)
    : bank_count_(banks.empty() ? 0 : banks.back() + 1) {
  if (ranges.size() != size_t{layers} * experts * banks.size())
    Raise(PAGER_ERROR_INVALID_ARGUMENT, "each part of each expert takes one range");
  std::vector<pager_range> all;
  all.reserve(ranges.size());
  for (const auto& [tensor, offset, bytes] : ranges) all.push_back({tensor, offset, bytes});
  const pager_experts_options options{.struct_size = sizeof(pager_experts_options),
                                      .layer_count = layers,
                                      .expert_count = experts,
                                      .part_count = static_cast<uint32_t>(banks.size()),
                                      .routed_count = routed,
                                      .ranges = all.data(),
                                      .banks = banks.data()};
  pager_experts* opened = nullptr;
  Check(WithoutGil([&] { return pager_experts_open(vbar, &options, &opened); }));
  experts_.reset(opened);
  Check(WithoutGil([&] { return pager_experts_load(opened); }));
}

void Experts::Closer::operator()(pager_experts* experts) const {
  WithoutGil([&] { return pager_experts_close(experts); });
}

bool Experts::Close() {
  if (WithoutGil([&] { return pager_experts_close(experts_.get()); }) != PAGER_OK) return false;
  [[maybe_unused]] const pager_experts* closed = experts_.release();
  return true;
}

pager_status Experts::Pin(const Routing& routing, void* stream, pager_lease*& lease) const {
  const auto* ids = reinterpret_cast<const void*>(routing.ids);
  const uint32_t flags = routing.flags();
  return WithoutGil([&] {
    return routing.slots == 0 ? pager_pin_expert_stacks(experts_.get(), routing.layer, ids,
                                                        routing.count, stream, flags, &lease)
                              : pager_pin_experts(experts_.get(), routing.layer, ids,
                                                  reinterpret_cast<void*>(routing.slots),
                                                  routing.count, stream, flags, &lease);
  });
}

void Experts::Guess(const Routing& routing, pager_lease* lease) const {
  Check(WithoutGil([&] {
    return pager_experts_guess(experts_.get(), lease, routing.layer,
                               reinterpret_cast<const void*>(routing.ids), routing.count,
                               routing.flags());
  }));
}

nb::tuple Experts::BanksOf(const pager_lease* lease) const {
  nb::list numbers;
  for (uint32_t index = 0; index < bank_count_; ++index) {
    pager_bank bank{.struct_size = sizeof(pager_bank)};
    Check(pager_lease_bank(lease, index, &bank));
    if (index == 0) numbers.append(bank.slot_count);
    numbers.append(reinterpret_cast<uintptr_t>(bank.address));
  }
  return nb::tuple(numbers);
}

nb::dict Experts::Stats() const {
  pager_experts_stats stats{.struct_size = sizeof(pager_experts_stats)};
  Check(pager_experts_get_stats(experts_.get(), &stats));
  nb::dict fields;
  fields["cached_layers"] = stats.cached_layers;
  fields["packed_layers"] = stats.packed_layers;
  fields["cached_slots"] = stats.cached_slots;
  fields["bank_bytes"] = stats.bank_bytes;
  fields["copy_bytes"] = stats.copy_bytes;
  fields["lookups"] = stats.lookups;
  fields["misses"] = stats.misses;
  fields["missed_bytes"] = stats.missed_bytes;
  fields["prompt_bytes"] = stats.prompt_bytes;
  fields["guessed_bytes"] = stats.guessed_bytes;
  return fields;
}

}  // namespace libpager::python
