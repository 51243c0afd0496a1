#include <absl/cleanup/cleanup.h>

#include "libpager/device/host_device.h"
#include "tools/pagerctl/stress_worker.h"

namespace libpager {

WeightId StressWorker::AnyWeight(const StressModel& model) {
  return static_cast<WeightId>(Below(random_, model.weight_count()));
}

const std::byte* StressWorker::AnyNoise(Bytes bytes) {
  return world_.noise->data() + Below(random_, world_.noise_bytes - bytes + 1);
}

template <typename Item>
bool StressWorker::TryPin(StressModel& model, std::span<const Item> items,
                          std::optional<Stream> stream, Access access, Lease& lease) {
  return Try([&] { model.vbar().Pin(items, stream, access, lease); });
}

bool StressWorker::Try(absl::FunctionRef<void()> pin) {
  ++world_.operations;
  try {
    pin();
    return true;
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_BUSY && error.status() != PAGER_ERROR_BUDGET_TOO_SMALL) throw;
    ++world_.busy;
    return false;
  }
}

void StressWorker::ReadWeights(StressModel& model, const Lease& lease) {
  bool slowly = slow_ && OneIn(random_, 2);
  for (const WeightId weight : lease.weights) {
    for (const Slice& slice : model.Slices(weight)) {
      Read(model, slice, lease.AddressOf(slice.range.tensor), std::exchange(slowly, false));
    }
  }
}

void StressWorker::Cycle(StressModel& model) {
  const WeightId weights = model.weight_count();
  const bool backwards = OneIn(random_, 4);
  const bool overlapping = OneIn(random_, 4);
  std::array<std::optional<Lease>, 2> leases;
  for (uint64_t use = 0, uses = weights * (2 + Below(random_, 5)); use < uses && !world_.Done();
       ++use) {
    const WeightId weight = backwards ? weights - 1 - use % weights : use % weights;
    Lease& lease = leases[use % 2].emplace();
    if (TryPin<WeightId>(model, {&weight, 1}, stream_, Access::kRead, lease)) {
      ReadWeights(model, lease);
    }
    if (std::optional<Lease>& done = leases[(use + (overlapping ? 1 : 0)) % 2]) done->Unpin();
  }
}

void StressWorker::RandomSets(StressModel& model) {
  for (int round = 0; round < 8; ++round) {
    std::vector<WeightId> weights(1 + Below(random_, 3));
    for (WeightId& weight : weights) weight = AnyWeight(model);
    Lease lease;
    if (!TryPin<WeightId>(model, weights, stream_,
                          OneIn(random_, 4) ? Access::kRows : Access::kRead, lease)) {
      continue;
    }
    ReadWeights(model, lease);
    lease.Unpin();
  }
}

// A router favours some experts, and each is a range of a larger tensor.
void StressWorker::Experts(StressModel& model) {
  for (int token = 0; token < 8; ++token) {
    std::vector<const Slice*> routed;
    std::vector<pager_range> ranges;
    for (int expert = 0; expert < 2; ++expert) {
      const auto& slices =
          model.Slices(std::min({AnyWeight(model), AnyWeight(model), AnyWeight(model)}));
      routed.push_back(&slices[Below(random_, slices.size())]);
      ranges.push_back(routed.back()->range);
    }
    Lease lease;
    if (!TryPin<pager_range>(model, ranges, stream_, Access::kRead, lease)) continue;
    for (const Slice* slice : routed) {
      Read(model, *slice, lease.AddressOf(slice->range.tensor), slow_);
    }
    lease.Unpin();
  }
}

// The checks need the slots on the host, but nothing waits for the kernels that read them.
void StressWorker::CachedExperts(StressModel& model) {
  Link& link = world_.pager.link();
  const bool as_stacks = OneIn(random_, 2);
  const size_t count = as_stacks && OneIn(random_, 2) ? kPromptIds : StressModel::kRouted;
  const Bytes bytes = count * sizeof(int32_t);
  const auto on_host = std::span(reinterpret_cast<int32_t*>(routing_.data()), count);
  for (uint32_t turn = 0; turn < 2 * StressModel::kLayers; ++turn) {
    const uint32_t layer = turn % StressModel::kLayers;
    std::vector<int32_t> ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(Below(random_, StressModel::kExperts));
    std::ranges::copy(ids, on_host.begin());
    link.device().Upload(stream_, routing_on_device_, routing_.data(), bytes);
    Lease lease;
    const bool is_pinned = Try([&] {
      model.cache()->Pin(
          {layer, routing_on_device_, as_stacks ? 0 : routing_on_device_, count, sizeof(int32_t)},
          stream_, lease);
    });
    if (is_pinned && OneIn(random_, 2)) {  // Any numbers will do, and slots are mostly wrong.
      const uint32_t next = (layer + 1) % StressModel::kLayers;
      model.cache()->Guess({next, routing_on_device_, 0, count, sizeof(int32_t)}, lease);
    }
    link.device().Download(stream_, routing_.data(), routing_on_device_, bytes);
    link.Wait(*link.events().Record(stream_));
    for (size_t rank = 0; is_pinned && rank < std::min<size_t>(count, StressModel::kExperts);
         ++rank) {
      const Slice& expert = model.Expert(layer, ids[rank]);
      const pager_bank bank = BankOf(lease, 0);
      const Address slot = reinterpret_cast<Address>(bank.address) + on_host[rank] * bank.stride;
      Read(model, expert, slot - expert.range.offset, slow_);
    }
    lease.Unpin();
  }
}

void StressWorker::Write(StressModel& model) {
  const WeightId weight = AnyWeight(model);
  Slice& slice = model.Slices(weight)[Below(random_, model.Slices(weight).size())];
  const auto& [tensor, offset, bytes] = slice.range;
  const std::byte* noise = AnyNoise(bytes);
  Lease lease;
  if (OneIn(random_, 2)
          ? !TryPin<WeightId>(model, {&weight, 1}, stream_, Access::kWrite, lease)
          : !TryPin<pager_range>(model, {&slice.range, 1}, stream_, Access::kWrite, lease)) {
    return;
  }
  Read(model, slice, lease.AddressOf(tensor), slow_);
  world_.pager.device().Upload(stream_, lease.AddressOf(tensor) + offset, noise, bytes);
  slice.expected = Checksum(noise, bytes);
  lease.Unpin();
}

// It checks that it is given the source's bytes, and writes over every other slice.
void StressWorker::SetEdit(StressModel& model) {
  std::vector<Slice>& of_weight = model.Slices(AnyWeight(model));
  const TensorId tensor = of_weight[Below(random_, of_weight.size())].range.tensor;
  std::vector<std::pair<Slice, const std::byte*>> changes;
  for (Slice& slice : of_weight) {
    const auto& [its_tensor, offset, bytes] = slice.range;
    if (its_tensor != tensor) continue;
    const std::byte* noise = AnyNoise(bytes);
    const bool is_changed = changes.size() % 2 == 0;
    slice.expected = slice.original;
    changes.emplace_back(slice, is_changed ? noise : nullptr);
    if (is_changed) slice.expected = Checksum(noise, bytes);
  }
  ++world_.operations;
  model.vbar().SetEdit({&tensor, 1}, [&model, changes](std::span<const Address> addresses,
                                                       const std::optional<Stream>& stream) {
    StressWorker& worker = *current_;
    Link& link = worker.world_.pager.link();
    for (const auto& [slice, noise] : changes) {
      worker.Read(model, slice, addresses[0], worker.slow_);
      if (noise == nullptr) continue;
      link.device().Upload(worker.stream_, addresses[0] + slice.range.offset, noise,
                           slice.range.bytes);
    }
    if (!stream) link.Wait(*link.events().Record(worker.stream_));
    return true;
  });
}

void StressWorker::Allocate() {
  static const std::string name = "an allocation";
  const std::shared_lock lock(world_.allocating);
  const Bytes bytes =
      1 + Below(random_, std::max<Bytes>(world_.noise_bytes >> Below(random_, 8), 1));
  const std::byte* noise = AnyNoise(bytes);
  ++world_.operations;
  Address address = 0;
  try {
    address = world_.allocator.Allocate(bytes, stream_);
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_BUSY && error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;
    ++world_.busy;
    return;
  }
  world_.pager.device().Upload(stream_, address, noise, bytes);
  Expect(address, bytes, Checksum(noise, bytes), name, slow_);
  world_.allocator.Free(address, stream_);
}

void StressWorker::WithoutStream(StressModel& model) {
  const WeightId weight = AnyWeight(model);
  Lease lease;
  if (!TryPin<WeightId>(model, {&weight, 1}, std::nullopt, Access::kRead, lease)) return;
  ReadWeights(model, lease);
  Device& device = world_.pager.device();
  const Event event = device.CreateEvent();
  const absl::Cleanup destroy = [&] { device.DestroyEvent(event); };
  device.Record(event, stream_);
  lease.Unpin(event);
}

// The fault that other pagers have: the weight is let go while its kernel is yet to be queued.
void StressWorker::UnpinEarly(StressModel& model) {
  for (WeightId weight = 0; weight < model.weight_count(); ++weight) {
    Lease lease;
    if (!TryPin<WeightId>(model, {&weight, 1}, stream_, Access::kRead, lease)) continue;
    lease.Unpin();
    for (const Slice& slice : model.Slices(weight)) {
      Read(model, slice, lease.AddressOf(slice.range.tensor), /*slowly=*/true);
    }
  }
}

}  // namespace libpager
