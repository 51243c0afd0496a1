#include "libpager/paging/vbar.h"

#include <algorithm>

#include "libpager/base/ordering.h"
#include "libpager/paging/changed_files.h"
#include "libpager/paging/pin_call.h"
#include "libpager/plan/bookkeeping.h"

namespace libpager {
namespace {

std::shared_ptr<const Planner::Model> LayOut(std::shared_ptr<const Manifest> manifest,
                                             Pager& pager) {
  const DeviceInfo& device = pager.device().info();
  const Bytes budget = pager.loans().RoundsAndBudget().second;
  const Bytes bytes = manifest->bytes();
  const Bytes bookkeeping = device.is_host ? 0 : BookkeepingBytes(bytes, bytes, device.granularity);
  Layout layout =
      ChooseLayout(*manifest, Less(budget, bookkeeping), device.granularity, device.path);
  return std::make_shared<Planner::Model>(Planner::Model{std::move(manifest), std::move(layout)});
}

}  // namespace

Vbar::Vbar(Pager& pager, std::shared_ptr<const Manifest> manifest)
    : pager_(pager),
      model_(LayOut(WithFilesToHold(std::move(manifest), pager.log()), pager)),
      source_(*model_->manifest, model_->layout, pager.host(),
              pager.host_budget().ClaimCache(*model_->manifest)) {}

Vbar::Ptr Vbar::Open(Pager& pager, std::shared_ptr<const Manifest> manifest) try {
  pager.device().ThrowIfLost();
  Ptr vbar(new Vbar(pager, std::move(manifest)));
  pager.Add(vbar->space_);
  pager.budget().Register(vbar->source_.origins().windows());
  pager.membership().Share(vbar->space_);
  for (const std::string& warning : vbar->manifest().warnings()) pager.log().Warn(warning);
  return vbar;
} catch (...) {
  pager.Rethrow();
}

Obstacle Vbar::UnmapAll() {
  space_.leases.RequireNone();
  if (!space_.graph_bytes.empty()) Fail(PAGER_ERROR_BUSY, "the vbar still has a graph");
  space_.next_to_load.reset();
  const bool lost = pager_.device().lost();
  if (FencePtr fence = lost ? nullptr : space_.reads_in_place.Prune()) return {.fence = fence};
  const std::vector<Page*> pages = space_.AllPages();
  for (Page* page : pages) {
    const bool waits = !lost && Keeps(Ordering::kCloseAfterWork);
    if (Obstacle obstacle = waits ? page->Unfinished() : page->Settle()) return obstacle;
  }
  FramePool& pool = pager_.table().pool();
  pool.RetireUnpinned(&space_);
  pool.store().TrimUnused();
  pool.Reap();
  for (Page* page : pages) pool.Unmap(*page);
  if (Obstacle unmapping = pool.store().Reap()) return unmapping;
  pager_.membership().Unshare(space_);
  return {};
}

void Vbar::Close() {
  bool is_open = false;
  pager_.lock().OvercomeEvenIfLost(
      [&] {
        is_open = std::ranges::count(pager_.scheduler().spaces(), &space_) > 0;
        return is_open ? UnmapAll() : Obstacle{};
      },
      &space_.counters.host_waits);
  if (is_open) pager_.Remove(space_);
}

void Vbar::Closer::operator()(Vbar* vbar) const {
  try {
    vbar->Close();
    delete vbar;
  } catch (const std::exception& error) {
    vbar->pager_.log().Write(PAGER_LOG_ERROR, Format("cannot close a vbar: {}", error.what()));
  }
}

bool Vbar::bypasses_cache() {
  const Lock lock(pager_.lock());
  return source_.origins().bypasses_cache();
}

bool Vbar::IsSettled() {
  const Lock lock(pager_.lock());
  return keeper_.is_settled();
}

void Vbar::SetPriority(int32_t priority) {
  pager_.device().ThrowIfLost();
  const Lock lock(pager_.lock());
  pager_.scheduler().SetPriority(space_, priority);
}

void Vbar::SetRows(WeightId weight, uint64_t rows) {
  pager_.device().ThrowIfLost();
  RequireWeight(weight);
  const Lock lock(pager_.lock());
  space_.planner.SetRows(weight, rows);
}

void Vbar::Load() try {
  pager_.device().ThrowIfLost();
  source_.origins().files().BeforeUse({});
  loader_.Start();
} catch (...) {
  pager_.Rethrow();
}

void Vbar::Unload() {
  bool retired = false;
  pager_.lock().OvercomeEvenIfLost(
      [&] {
        if (!std::exchange(retired, true)) pager_.budget().Unload(space_);
        return pager_.table().pool().Reap();
      },
      &space_.counters.host_waits);
  pager_.membership().NoteChange();
}

void Vbar::Revert(std::span<const TensorId> tensors) try {
  pager_.device().ThrowIfLost();
  for (const TensorId tensor : tensors) RequireTensor(tensor);
  const auto page_of = [&](const Segment* segment) -> Page& {
    return space_.pages[layout().PageAt(segment->vbar_offset)];
  };
  pager_.lock().Overcome(
      [&]() -> Obstacle {
        space_.leases.RequireNone();
        const std::vector<const Segment*> edited = source_.overlays().SegmentsOf(tensors);
        for (const Segment* segment : edited) {
          Obstacle copying = page_of(segment).Unfinished();
          if (!copying && source_.tables() != nullptr && source_.tables()->Holds(segment->tensor))
            copying.fence = space_.reads_in_place.Prune();
          if (copying && Keeps(Ordering::kRevertAfterCopies)) return copying;
        }
        for (const Segment* segment : edited) {
          if (const Page& page = page_of(segment); page.held)
            pager_.table().pool().Evict(*page.frame);
        }
        source_.Revert(edited);
        if (!source_.origins().bypasses_cache()) pager_.host().arena().Trim();
        return {};
      },
      &space_.counters.host_waits);
} catch (...) {
  pager_.Rethrow();
}

void Vbar::CheckFiles() { VouchForFiles(source_); }

void Vbar::RequireWeight(WeightId weight) const {
  if (weight >= manifest().weights().size()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no weight {}: the model has {}", weight,
         manifest().weights().size());
  }
}

void Vbar::RequireTensor(uint64_t tensor) const {
  if (tensor >= manifest().tensors().size()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no tensor {}: the model has {}", tensor,
         manifest().tensors().size());
  }
}

void Vbar::Pin(std::span<const WeightId> weights, const std::optional<Stream>& stream,
               Access access, Lease& lease) {
  if (stream) lease.stream.emplace(*stream);
  lease.access = access;
  for (const WeightId weight : weights) {
    RequireWeight(weight);
    lease.weights.push_back(weight);
    lease.pages.push_back(layout().Pages(weight));
    for (const Placement& placement : layout().Placements(weight)) {
      Lease::Span& span = lease.spans.emplace_back();
      span.tensor = placement.tensor;
      span.bytes = placement.bytes;
    }
  }
  Acquire(lease);
}

void Vbar::Pin(std::span<const pager_range> ranges, const std::optional<Stream>& stream,
               Access access, Lease& lease) {
  if (stream) lease.stream.emplace(*stream);
  lease.access = access;
  lease.whole_weights = false;
  for (const pager_range& range : ranges) AddRange(range, lease);
  for (const pager_range& range : ranges) {
    if (access == Access::kWrite && range.bytes > 0) DetachFromSource(range, stream);
  }
  Acquire(lease);
}

void Vbar::Pin(std::shared_ptr<const GraphFootprint> footprint, const std::optional<Stream>& stream,
               Lease& lease) {
  if (stream) lease.stream.emplace(*stream);
  lease.access = Access::kGraph;
  lease.whole_weights = false;
  for (const PageId page : footprint->held) {
    if (lease.pages.empty() || lease.pages.back().end != page) lease.pages.push_back({page, page});
    ++lease.pages.back().end;
  }
  lease.footprint = std::move(footprint);
  Acquire(lease);
}

void Vbar::Bring(PageId page) {
  Lease lease;
  lease.whole_weights = false;
  lease.pages.push_back({page, page + 1});
  Acquire(lease);
  lease.Unpin();
}

void Vbar::AddRange(const pager_range& range, Lease& lease) const {
  const auto& [id, offset, bytes] = range;
  RequireTensor(id);
  const Tensor& tensor = manifest().tensors()[id];
  if (offset > tensor.bytes || bytes > tensor.bytes - offset) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} bytes from offset {} do not lie in '{}', which has {}",
         bytes, offset, Printable(tensor.name), tensor.bytes);
  }
  const Bytes padding = offset + bytes == tensor.bytes ? tensor.tail_padding : 0;
  lease.weights.push_back(tensor.weight);
  lease.pages.push_back(layout().Pages(layout().Offset(id) + offset, bytes + padding));
  lease.spans.push_back({static_cast<TensorId>(id), offset, bytes});
}

// Before a write to a part of a tensor, the rest is written with its own bytes, a page at a time. A
// tensor that has been edited so never needs its file again.
void Vbar::DetachFromSource(const pager_range& range, const std::optional<Stream>& stream) {
  std::unique_lock lock(pager_.lock());
  const std::vector<const Segment*> unwritten = source_.overlays().UnwrittenOf(range.tensor);
  lock.unlock();
  for (const Segment* segment : unwritten) {
    if (segment->tensor_offset < range.offset + range.bytes &&
        range.offset < segment->tensor_offset + segment->bytes) {
      continue;
    }
    Lease rest;
    rest.stream = stream;
    rest.access = Access::kWrite;
    rest.whole_weights = false;
    AddRange({range.tensor, segment->tensor_offset, segment->bytes}, rest);
    Acquire(rest);
    rest.Unpin();
  }
}

void Vbar::Acquire(Lease& lease) {
  if (!std::ranges::is_sorted(lease.spans, {}, &Lease::Span::tensor))
    std::ranges::sort(lease.spans, {}, &Lease::Span::tensor);
  while (!PinCall(pager_, space_, unpinner_, keeper_, lease).Run()) {
  }
}

}  // namespace libpager
