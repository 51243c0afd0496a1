#include "libpager/experts/expert_cache.h"

#include <absl/cleanup/cleanup.h>

#include <cmath>

#include "libpager/paging/capture.h"
#include "libpager/plan/host_plan.h"

namespace libpager {
namespace {

constexpr double kHalfLifeInTokens = 16;  // The best of those tried on real routing.
constexpr size_t kMostIds = size_t{1} << 24;
constexpr uint32_t kGrowthsInCache = 16;  // A smaller one does not repay starting empty.

// Every token reads these, so they come first. A table may be read in place.
Bytes DenseBytes(const Manifest& manifest, const Layout& layout, const std::vector<bool>& experts) {
  std::vector<bool> is_dense(layout.page_count());
  for (WeightId id = 0; id < manifest.weights().size(); ++id) {
    const WeightKind kind = manifest.weights()[id].kind;
    if (experts[id] || kind == WeightKind::kRouted || kind == WeightKind::kTable) continue;
    const PageRange pages = layout.Pages(id);
    std::fill(is_dense.begin() + pages.begin, is_dense.begin() + pages.end, true);
  }
  Bytes bytes = 0;
  for (PageId page = 0; page < is_dense.size(); ++page)
    bytes += is_dense[page] ? layout.Size(page) : 0;
  return bytes;
}

uint64_t LoadShared(unsigned long long& word) { return std::atomic_ref(word).load(); }

}  // namespace

ExpertCache::ExpertCache(Vbar& vbar, const pager_experts_options& options)
    : vbar_(vbar),
      pager_(vbar.pager()),
      space_(vbar.space()),
      map_(vbar.manifest(), options),
      dense_bytes_(DenseBytes(vbar.manifest(), vbar.layout(), map_.Weights(vbar.manifest()))),
      unit_(std::max(vbar.layout().unit_bytes(), pager_.device().info().granularity)),
      zeros_(std::make_shared<Constant>(pager_.link(), 0)),
      report_(pager_.link(), sizeof(ExpertReport)),
      report_address_(pager_.device().AddressOfPinned(report_.data())) {
  report() = {};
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
  Claim({.cached = most_distinct_});
  std::move(leave).Cancel();
  const Lock lock(pager_.lock());
  if (space_.follower.Exclude(map_.Weights(vbar.manifest()))) space_.planner.Invalidate();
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
          .cached_slots = slots_.cached,
          .bank_bytes = bank != nullptr && bank->held ? bank->bytes : 0,
          .copy_bytes = sources_.copy_bytes(),
          .lookups = LoadShared(totals.lookups),
          .misses = LoadShared(totals.misses),
          .missed_bytes = LoadShared(totals.missed_bytes)};
}

void ExpertCache::RequireValid(const Routing& routing) const {
  if (routing.layer >= map_.layers()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no layer {}: the cache has {}", routing.layer,
         map_.layers());
  }
  if (routing.count == 0 || routing.count > kMostIds)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "a pin takes from 1 to {} ids, not {}", kMostIds,
         routing.count);
  if (routing.ids == 0 || routing.slots == 0 ||
      (routing.ids | routing.slots) % routing.id_bytes != 0)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "`ids` or `slots` is NULL, or not aligned to its numbers");
}

void ExpertCache::Pin(const Routing& routing, Stream stream, Lease& lease) try {
  pager_.device().ThrowIfLost();
  RequireValid(routing);
  Check();
  const Lock turn(pinning_);
  if (pager_.device().IsCapturing(stream)) return JoinCapture(routing, stream, lease);
  PinBank(std::min<size_t>(routing.count, map_.experts()), stream, lease);
  const ExpertJob job = JobFor(routing);
  if (!sources_.IsReadable(routing.layer)) {
    if (!fetcher_.Fetch(job, stream)) std::atomic_ref(report().bad_layer) = routing.layer + 1;
    return;
  }
  if (slots_.cached < sources_.readable_experts()) sources_.StartPacking();
  Launch(job, stream);
} catch (...) {
  pager_.Rethrow();
}

void ExpertCache::JoinCapture(const Routing& routing, Stream stream, Lease& lease) {
  {
    const Lock lock(pager_.lock());
    const bool has_run = footprint_ != nullptr && sources_.is_current();
    if (has_run && !sources_.IsReadable(routing.layer)) {
      Fail(PAGER_ERROR_UNSUPPORTED,
           "a graph cannot hold layer {}, whose experts the host has to fetch: they are edited or "
           "found no room in RAM, or the device runs no kernels",
           routing.layer);
    }
    if (!has_run || slots_.cached < std::min<size_t>(routing.count, map_.experts())) {
      Fail(PAGER_ERROR_UNSUPPORTED,
           "the expert cache is not ready for this pin: run the same step before the capture");
    }
  }
  vbar_.PinBank(footprint_, stream, lease);
  Launch(JobFor(routing), stream);
}

// The budget and the sources can change until the lease is held.
void ExpertCache::PinBank(uint32_t distinct, Stream stream, Lease& lease) {
  const auto is_current = [&] {
    const Lock lock(pager_.lock());
    return sources_.is_current();
  };
  const uint32_t before = std::exchange(most_distinct_, std::max(most_distinct_, distinct));
  absl::Cleanup forget = [&] { most_distinct_ = before; };
  for (size_t uses = 1;; uses = 0) {
    if (!is_current()) {
      sources_.Update();
      claimed_ = {};  // The most that it can use has changed too.
    }
    if (LeastSlots() != claimed_) Claim(LeastSlots());
    FitBank(uses);
    try {
      vbar_.PinBank(footprint_, stream, lease);
    } catch (const Error& error) {
      const pager_status status = error.status();
      if ((status != PAGER_ERROR_BUDGET_TOO_SMALL && status != PAGER_ERROR_BUSY) || !FitBank(0))
        throw;
      continue;
    }
    if (is_current()) return std::move(forget).Cancel();
    lease.Unpin();
  }
}

ExpertCache::Slots ExpertCache::LeastSlots() const {
  const uint32_t readable = sources_.readable_layers();
  return {readable < map_.layers() ? most_distinct_ : 0, readable > 0 ? most_distinct_ : 0};
}

Bytes ExpertCache::BytesFor(Slots slots) const {
  return RoundUp(map_.LayOut(slots.all()).bytes, unit_);
}

// The host fetches through a weight's pages. Without virtual memory those must lie on one side of
// the bank, which may be anywhere.
Bytes ExpertCache::SlackFor(Slots slots) const {
  const bool is_plain = pager_.device().info().path == MemoryPath::kPlain;
  return is_plain && slots.passing > 0 ? space_.layout.minimum_budget() : 0;
}

// Makes the least bank a part of the smallest budget, so that a pin can always run.
void ExpertCache::Claim(Slots least) {
  const Slots most{least.passing, sources_.readable_experts()};
  const AddressSpace::BankClaim claim{BytesFor(least) + SlackFor(least),
                                      dense_bytes_ + BytesFor(most)};
  Budget& budget = pager_.budget();
  const auto needed = [&] { return budget.For(space_.layout.minimum_budget() + claim.least); };
  const Membership::Secured secured(pager_.membership(),
                                    [&] { return std::min(needed(), budget.limit()); });
  const Lock lock(pager_.lock());
  if (needed() > budget.limit()) {
    Fail(PAGER_ERROR_BUDGET_TOO_SMALL,
         "a budget of {} is too small for {} experts at once beside the largest weight; the "
         "smallest that works is {} ({} bytes)",
         FormatSize(budget.limit()), most_distinct_, FormatSizeAtLeast(needed()), needed());
  }
  space_.ClaimForBank(claim);
  claimed_ = least;
  budget.ApplyInBackground();
}

// Returns whether it is a new one.
bool ExpertCache::FitBank(size_t uses) {
  bool is_new = false;
  pager_.lock().Overcome([&]() -> Obstacle {
    space_.leases.RequireRoomForExperts(space_.capture != nullptr);
    // A model of nothing but experts has steps too.
    const Follower& follower = space_.follower;
    const size_t share =
        follower.cycle().empty() ? DivideUp(follower.step_length(), map_.layers()) : 0;
    pager_.BeginUse(space_, std::exchange(uses, 0) * share);
    if (Obstacle planning = space_.UpdatePlan()) return planning;
    const Slots slots = SlotsToHave();
    const bool may_grow = space_.graph_bytes.empty();
    is_new = footprint_ == nullptr || slots.all() < slots_.all() ||
             slots_.passing < claimed_.passing || slots_.cached < claimed_.cached ||
             (may_grow && slots.cached > slots_.cached &&
              (slots.cached - slots_.cached > slots_.cached / kGrowthsInCache ||
               slots.cached == sources_.readable_experts()));
    if (is_new) ReplaceBank(slots);
    return {};
  });
  return is_new;
}

// Layers that the host fetches keep their part of the room for the vbar's pages.
ExpertCache::Slots ExpertCache::SlotsToHave() const {
  const Plan& plan = space_.plan();
  const uint32_t readable = sources_.readable_layers();
  const Bytes others =
      std::max(dense_bytes_, plan.resident_bytes + plan.ring_bytes + plan.buffer_bytes) +
      (claimed_.passing > 0 ? space_.layout.minimum_budget() : 0) + SlackFor(claimed_);
  const Bytes least = BytesFor(claimed_);
  const Bytes room =
      least + Portion(Less(space_.planner.bytes(), others + least), readable, map_.layers());
  const Slots most{claimed_.passing, sources_.readable_experts()};
  return {claimed_.passing,
          map_.SlotsIn(RoundDown(room, unit_), most.all()) - 1 - claimed_.passing};
}

void ExpertCache::ReplaceBank(Slots slots) {
  const auto buffer = std::make_shared<PackedBufferPage>();
  buffer->bytes = BytesFor(slots);
  buffer->bank = {map_.LayOut(slots.all()), zeros_, [this] { Check(); }};
  const auto footprint = std::make_shared<GraphFootprint>();
  footprint->buffers.push_back({buffer});
  footprint->device_bytes = buffer->bytes;
  space_.SetBank(buffer, pager_.table().pool());
  footprint_ = footprint;
  slots_ = slots;
}

ExpertJob ExpertCache::JobFor(const Routing& routing) const {
  const PackedBufferPage& buffer = *footprint_->buffers.front().page;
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
                .first_slot = 1 + slots_.passing,
                .slot_count = slots_.all(),
                .decay = static_cast<unsigned>(std::ldexp(decay, kScoreBits)),
                .gain = std::max(static_cast<unsigned>(std::ldexp(gain, kScoreBits)), 1U)};
  for (uint32_t part = 0; part < map_.parts(); ++part) {
    const auto [offset, stride] = buffer.bank->layout.parts[part];
    job.parts[part] = {buffer.address + offset, stride, map_.RangesOf(routing.layer)[part].bytes};
    job.expert_bytes += job.parts[part].bytes;
  }
  return job;
}

void ExpertCache::Launch(const ExpertJob& job, Stream stream) {
  try {
    pager_.device().LaunchExperts(stream, ExpertKernel::kResolve, job);
    pager_.device().LaunchExperts(stream, ExpertKernel::kFetch, job);
  } catch (...) {
    // The tables may list experts that were never fetched.
    const Lock lock(pager_.lock());
    space_.bank()->packed_slots.front().content = 0;
    if (space_.capture != nullptr) space_.capture->NoteFailure();
    throw;
  }
}

pager_bank BankOf(const Lease& lease, uint32_t part) {
  if (lease.access != Access::kExperts)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "only a lease of pager_pin_experts() has banks");
  const PackedBufferPage& buffer = *lease.footprint->buffers.front().page;
  const BankLayout& layout = buffer.bank->layout;
  if (part >= layout.parts.size())
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no part {}: an expert has {}", part,
         layout.parts.size());
  const auto [offset, stride] = layout.parts[part];
  return {.address = reinterpret_cast<void*>(buffer.address + offset),
          .stride = stride,
          .slot_count = layout.slots};
}

}  // namespace libpager
