#include "libpager/experts/expert_cache.h"

#include <absl/cleanup/cleanup.h>

#include <cmath>

#include "libpager/base/ordering.h"
#include "libpager/paging/capture.h"

namespace libpager {
namespace {

constexpr double kHalfLifeInTokens = 16;  // The best of those tried on real routing.
constexpr size_t kMostIds = size_t{1} << 24;
constexpr size_t kMostTokens = 32;  // More are a prompt's.

uint64_t LoadShared(unsigned long long& word) { return std::atomic_ref(word).load(); }

}  // namespace

ExpertCache::ExpertCache(Vbar& vbar, const pager_experts_options& options)
    : vbar_(vbar),
      pager_(vbar.pager()),
      space_(vbar.space()),
      map_(vbar.manifest(), options),
      report_(pager_.link(),
              sizeof(ExpertReport) + sizeof(uint64_t) * map_.layers() * map_.experts()),
      report_address_(pager_.device().AddressOfPinned(report_.data())) {
  report() = {};
  std::ranges::fill(reported_slots(), 0);
  {
    const Lock lock(pager_.lock());
    if (std::exchange(space_.has_expert_cache, true))
      Fail(PAGER_ERROR_BUSY, "the vbar has an expert cache already: close that first");
  }
  absl::Cleanup leave = [&] {
    const Lock lock(pager_.lock());
    space_.ClaimForBank({});
    space_.has_expert_cache = false;
  };
  bank_.Claim({.cached = most_distinct_});
  std::move(leave).Cancel();
  const Lock lock(pager_.lock());
  if (space_.follower.Exclude(map_.Weights(vbar.manifest()))) space_.planner.Invalidate();
}

std::span<unsigned long long> ExpertCache::reported_slots() const {
  return {reinterpret_cast<unsigned long long*>(&report() + 1),
          size_t{map_.layers()} * map_.experts()};
}

void ExpertCache::Close() {
  const Lock turn(pinning_);
  const auto close = [&]() -> Obstacle {
    if (space_.leases.has_experts()) Fail(PAGER_ERROR_BUSY, "the expert cache still has a lease");
    if (!space_.graph_bytes.empty()) Fail(PAGER_ERROR_BUSY, "the vbar still has a graph");
    // Queued kernels read the sources and write the report, which go with the cache.
    if (FencePtr fence = pager_.device().lost() ? nullptr : space_.reads_in_place.Prune())
      return {.fence = fence};
    space_.SetBank(nullptr, pager_.table().pool());
    space_.ClaimForBank({});
    space_.has_expert_cache = false;
    for (Page& page : space_.pages) page.has_expert_copy = false;
    pager_.budget().ApplyInBackground();
    return {};
  };
  pager_.lock().OvercomeEvenIfLost(close, &space_.counters.host_waits);
  pager_.membership().NoteChange();
}

void ExpertCache::Check() const {
  if (LoadShared(report().bad_layer) == 0) return;
  if (const uint64_t layer = std::atomic_ref(report().bad_layer).exchange(0); layer > 0) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "an earlier pin of layer {} had an id that is not from 0 to {}, and gave it zeros",
         layer - 1, map_.experts() - 1);
  }
}

pager_experts_stats ExpertCache::Stats() const {
  ExpertTotals& totals = report().totals;
  const Lock lock(pager_.lock());
  const PackedBufferPtr& bank = space_.bank();
  return {.cached_layers = sources_.readable_layers(),
          .packed_layers = sources_.packed_layers(),
          .cached_slots = bank_.slots().cached,
          .bank_bytes = bank != nullptr && bank->held ? bank->bytes : 0,
          .copy_bytes = sources_.copy_bytes(),
          .lookups = LoadShared(totals.lookups),
          .misses = LoadShared(totals.misses),
          .missed_bytes = LoadShared(totals.missed_bytes),
          .prompt_bytes = LoadShared(totals.prompt_bytes),
          .guessed_bytes = LoadShared(totals.guessed_bytes)};
}

void ExpertCache::RequireValid(const Routing& routing) const {
  if (routing.layer >= map_.layers()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no layer {}: the cache has {}", routing.layer,
         map_.layers());
  }
  if (routing.count == 0 || routing.count > kMostIds)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "a pin takes from 1 to {} ids, not {}", kMostIds,
         routing.count);
  if (routing.ids == 0) Fail(PAGER_ERROR_INVALID_ARGUMENT, "`ids` is NULL");
  if ((routing.ids | routing.slots) % routing.id_bytes != 0) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "`{}` is not aligned to its numbers",
         routing.ids % routing.id_bytes != 0 ? "ids" : "slots");
  }
}

uint32_t ExpertCache::DistinctIn(const Routing& routing) const {
  return routing.slots == 0 ? map_.experts() : std::min<size_t>(routing.count, map_.experts());
}

bool ExpertCache::AreSourcesCurrent() const {
  const Lock lock(pager_.lock());
  return sources_.is_current();
}

void ExpertCache::UpdateSources() {
  if (AreSourcesCurrent()) return;
  sources_.Update();
  bank_.NoteNewSources();
}

void ExpertCache::Load() try {
  pager_.device().ThrowIfLost();
  const Lock turn(pinning_);
  UpdateSources();
} catch (...) {
  pager_.Rethrow();
}

void ExpertCache::Pin(const Routing& routing, Stream stream, Lease& lease) try {
  pager_.device().ThrowIfLost();
  RequireValid(routing);
  Check();
  const Lock turn(pinning_);
  if (pager_.device().IsCapturing(stream)) {
    JoinCapture(routing, stream, lease);
  } else {
    PinBank(DistinctIn(routing), stream, lease);
    if (bank_.slots().cached < sources_.readable_experts()) sources_.StartPacking();
  }
  ExpertJob job = JobFor(routing);
  if (sources_.IsReadable(routing.layer)) {
    Launch(job, stream);
  } else if (!fetcher_.Fetch(job, stream)) {
    std::atomic_ref(report().bad_layer) = routing.layer + 1;
  }
  lease.first_slot = job.stack_slot;
  lease.slot_count = job.stack_slot != 0 ? map_.experts() : job.slot_count;
  pinned_ = job;
} catch (...) {
  pager_.Rethrow();
}

void ExpertCache::Guess(const Routing& routing, Lease& lease) try {
  pager_.device().ThrowIfLost();
  RequireValid(routing);
  const Lock turn(pinning_);
  if (!lease.stream || lease.access != Access::kExperts || lease.footprint != bank_.footprint())
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "a guess needs the lease of a pin of this cache");
  if (!pinned_) Fail(PAGER_ERROR_INVALID_ARGUMENT, "this lease has had its one guess already");
  const ExpertJob pinned = *std::exchange(pinned_, std::nullopt);
  if (!sources_.IsReadable(routing.layer) || pinned.is_prompt != 0) return;
  ExpertJob job = JobFor(routing);
  if (job.home_slot != 0) return;
  job.stack_slot = job.is_prompt = 0;
  job.first_slot = pinned.first_slot;
  job.beside = pinned.layer + 1;
  {
    const Lock lock(pager_.lock());
    if (lease.lessor == space_.capture) {
      return space_.capture->RunBesideBank([&device = pager_.device(), job](Stream side) {
        device.LaunchExperts(side, ExpertKernel::kResolve, job);
        device.LaunchExperts(side, ExpertKernel::kFetch, job);
      });
    }
  }
  LaunchGuess(job, *lease.stream, lease);
} catch (...) {
  pager_.Rethrow();
}

// The ids are read on the lease's stream, since no later pin need come to wait for them.
void ExpertCache::LaunchGuess(const ExpertJob& job, Stream stream, Lease& lease) try {
  Link& link = pager_.link();
  Device& device = link.device();
  if (!guesses_)
    guesses_.emplace("guesses", Lane::Direction::kDecode, device, link.events(), nullptr);
  device.LaunchExperts(stream, ExpertKernel::kResolve, job);
  FenceSet resolved;
  {
    const Lock lock(pager_.lock());
    if (Keeps(Ordering::kGuessAfterResolve)) resolved.Add(link.events().Record(stream));
  }
  const auto [end, error] = guesses_->Run(
      resolved, [&] { device.LaunchExperts(guesses_->stream(), ExpertKernel::kFetch, job); });
  lease.guess_end = end;
  if (error) std::rethrow_exception(error);
} catch (...) {
  ForgetTables();
  throw;
}

// They may list experts that were never fetched.
void ExpertCache::ForgetTables() {
  const Lock lock(pager_.lock());
  space_.bank()->packed_slots.front().content = 0;
  if (space_.capture != nullptr) space_.capture->NoteFailure();
}

void ExpertCache::JoinCapture(const Routing& routing, Stream stream, Lease& lease) {
  const bool has_run = bank_.footprint() != nullptr && AreSourcesCurrent();
  if (has_run && !sources_.IsReadable(routing.layer)) {
    Fail(PAGER_ERROR_UNSUPPORTED,
         "a graph cannot hold layer {}, whose experts the host has to fetch: they are edited or "
         "found no room in RAM, or the device runs no kernels",
         routing.layer);
  }
  if (!has_run || bank_.slots().cached < DistinctIn(routing)) {
    Fail(PAGER_ERROR_UNSUPPORTED,
         "the expert cache is not ready for this pin: run the same step before the capture");
  }
  vbar_.PinBank(bank_.footprint(), stream, lease);
}

// The budget and the sources can change until the lease is held.
void ExpertCache::PinBank(uint32_t distinct, Stream stream, Lease& lease) {
  const auto fit = [&](size_t uses) { return bank_.Fit(uses, [this] { Check(); }); };
  const uint32_t before = std::exchange(most_distinct_, std::max(most_distinct_, distinct));
  absl::Cleanup forget = [&] { most_distinct_ = before; };
  for (size_t uses = 1;; uses = 0) {
    UpdateSources();
    bank_.ClaimFor(most_distinct_);
    fit(uses);
    try {
      vbar_.PinBank(bank_.footprint(), stream, lease);
    } catch (const Error& error) {
      if (!error.lacks_room() || (!fit(0) && !bank_.Halve())) throw;
      continue;
    }
    if (AreSourcesCurrent()) return std::move(forget).Cancel();
    lease.Unpin();
  }
}

ExpertJob ExpertCache::JobFor(const Routing& routing) const {
  const PackedBufferPage& buffer = bank_.buffer();
  const BankSizer::Slots slots = bank_.slots();
  // Each of a batch's tokens counts for the mean of what they would one after the other.
  const auto tokens = static_cast<double>(DivideUp(routing.count, map_.routed()));
  const double decay = std::exp2(-tokens / kHalfLifeInTokens);
  const double gain = (1 - decay) / (1 - std::exp2(-1 / kHalfLifeInTokens)) / tokens;
  ExpertJob job{.state = buffer.address,
                .report = report_address_,
                .sources = sources_.TableOf(routing.layer),
                .ids = routing.ids,
                .slots = routing.slots,
                .id_count = static_cast<unsigned>(routing.count),
                .id_bytes = routing.id_bytes,
                .layer = routing.layer,
                .layer_count = map_.layers(),
                .expert_count = map_.experts(),
                .part_count = map_.parts(),
                .first_slot = 1 + slots.passing,
                .slot_count = slots.all(),
                .decay = static_cast<unsigned>(std::ldexp(decay, kScoreBits)),
                .gain = std::max(static_cast<unsigned>(std::ldexp(gain, kScoreBits)), 1U)};
  if (slots.cached == map_.layers() * map_.experts() && sources_.IsReadable(routing.layer))
    job.home_slot = job.first_slot + routing.layer * map_.experts();
  if (routing.slots == 0) {
    job.stack_slot = std::max(job.home_slot, 1U);
    if (job.home_slot == 0) job.first_slot = std::max(job.first_slot, 1 + map_.experts());
    job.is_prompt = tokens > kMostTokens ? 1 : 0;
  }
  for (uint32_t part = 0; part < map_.parts(); ++part) {
    const auto [offset, stride] = buffer.bank->layout.banks[map_.BankOf(part)];
    job.parts[part] = {buffer.address + offset + map_.OffsetInSlot(routing.layer, part), stride,
                       map_.RangesOf(routing.layer)[part].bytes};
    job.expert_bytes += job.parts[part].bytes;
  }
  return job;
}

void ExpertCache::Launch(ExpertJob& job, Stream stream) {
  const bool prefetches = prefetcher_.Prepare(job);
  try {
    pager_.device().LaunchExperts(stream, ExpertKernel::kResolve, job);
    pager_.device().LaunchExperts(stream, ExpertKernel::kFetch, job);
    if (job.stack_slot != 0 && job.home_slot == 0)
      pager_.device().LaunchExperts(stream, ExpertKernel::kPlace, job);
  } catch (...) {
    ForgetTables();
    throw;
  }
  if (prefetches) prefetcher_.CopyNextLayer(job, reported_slots(), stream);
}

pager_bank BankOf(const Lease& lease, uint32_t index) {
  if (lease.access != Access::kExperts)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "only a lease of experts has banks");
  const PackedBufferPage& buffer = *lease.footprint->buffers.front().page;
  const BankLayout& layout = buffer.bank->layout;
  if (index >= layout.banks.size())
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no bank {}: the cache has {}", index,
         layout.banks.size());
  const auto [offset, stride] = layout.banks[index];
  return {.address = reinterpret_cast<void*>(buffer.address + offset + lease.first_slot * stride),
          .stride = stride,
          .slot_count = lease.slot_count};
}

}  // namespace libpager
