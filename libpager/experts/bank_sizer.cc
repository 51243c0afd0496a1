#include "libpager/experts/bank_sizer.h"

#include "libpager/plan/host_plan.h"

namespace libpager {
namespace {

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

}  // namespace

BankSizer::BankSizer(Vbar& vbar, const ExpertMap& map, const ExpertSources& sources)
    : pager_(vbar.pager()),
      space_(vbar.space()),
      map_(map),
      sources_(sources),
      dense_bytes_(DenseBytes(vbar.manifest(), vbar.layout(), map.Weights(vbar.manifest()))),
      unit_(std::max(vbar.layout().unit_bytes(), pager_.device().info().granularity)),
      zeros_(std::make_shared<Constant>(pager_.link(), 0)) {}

Bytes BankSizer::BytesFor(Slots slots) const {
  return RoundUp(map_.LayOut(slots.all()).bytes, unit_);
}

// The host fetches through a weight's pages. Without virtual memory those must lie on one side of
// the bank, which may be anywhere.
Bytes BankSizer::SlackFor(Slots slots) const {
  const bool is_plain = pager_.device().info().path == MemoryPath::kPlain;
  return is_plain && slots.passing > 0 ? space_.layout.minimum_budget() : 0;
}

void BankSizer::ClaimFor(uint32_t distinct) {
  const uint32_t readable = sources_.readable_layers();
  const Slots least{readable < map_.layers() ? distinct : 0, readable > 0 ? distinct : 0};
  if (least != claimed_) Claim(least);
}

void BankSizer::Claim(Slots least) {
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
         FormatSize(budget.limit()), std::max(least.passing, least.cached),
         FormatSizeAtLeast(needed()), needed());
  }
  space_.ClaimForBank(claim);
  claimed_ = least;
  spare_.reset();
  budget.ApplyInBackground();
}

bool BankSizer::Fit(size_t uses, const std::function<void()>& check) {
  bool is_new = false;
  pager_.lock().Overcome([&]() -> Obstacle {
    space_.leases.RequireRoomForExperts(space_.capture != nullptr);
    // A model of nothing but experts has steps too.
    const Follower& follower = space_.follower;
    const size_t share =
        follower.cycle().empty() ? DivideUp(follower.step_length(), map_.layers()) : 0;
    pager_.BeginUse(space_, std::exchange(uses, 0) * share);
    if (Obstacle planning = space_.UpdatePlan()) return planning;
    if (!IsCrowded()) most_cached_.reset();
    Slots slots = SlotsToHave();
    if (most_cached_)
      slots.cached = std::min(slots.cached, std::max(*most_cached_, claimed_.cached));
    const bool may_grow = space_.graph_bytes.empty();
    is_new = footprint_ == nullptr || slots.all() < slots_.all() ||
             slots_.passing < claimed_.passing || slots_.cached < claimed_.cached ||
             (may_grow && slots.cached > slots_.cached &&
              (slots.cached - slots_.cached > slots_.cached / kGrowthsInCache ||
               slots.cached == sources_.readable_experts()));
    if (is_new) Replace(slots, check);
    return {};
  });
  return is_new;
}

bool BankSizer::IsCrowded() const {
  return pager_.table().pinned_bytes() + pager_.table().loan_bytes() > 0;
}

bool BankSizer::Halve() {
  const Lock lock(pager_.lock());
  if (slots_.cached <= claimed_.cached || !IsCrowded()) return false;
  most_cached_ = slots_.cached / 2;
  return true;
}

// Layers that the host fetches keep their part of the room for the vbar's pages.
BankSizer::Slots BankSizer::SlotsToHave() {
  const Plan& plan = space_.plan();
  const Bytes others =
      std::max(dense_bytes_, plan.resident_bytes + plan.ring_bytes + plan.buffer_bytes) +
      (claimed_.passing > 0 ? space_.layout.minimum_budget() : 0) + SlackFor(claimed_);
  const Bytes spare = Less(space_.planner.bytes(), others);
  if (std::exchange(spare_, spare) == spare) return in_spare_;
  most_cached_.reset();
  const Bytes least = BytesFor(claimed_);
  const Bytes room = least + Portion(Less(spare, least), sources_.readable_layers(), map_.layers());
  const Slots most{claimed_.passing, sources_.readable_experts()};
  const uint32_t all = map_.SlotsIn(RoundDown(room, unit_), most.all());
  return in_spare_ = {claimed_.passing, all - 1 - claimed_.passing};
}

void BankSizer::Replace(Slots slots, const std::function<void()>& check) {
  const auto buffer = std::make_shared<PackedBufferPage>();
  buffer->bytes = BytesFor(slots);
  buffer->bank = {map_.LayOut(slots.all()), zeros_, check};
  const auto footprint = std::make_shared<GraphFootprint>();
  footprint->buffers.push_back({buffer});
  footprint->device_bytes = buffer->bytes;
  space_.SetBank(buffer, pager_.table().pool());
  footprint_ = footprint;
  slots_ = slots;
}

}  // namespace libpager
