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
  if (space_.has_expert_cache) Fail(PAGER_ERROR_BUSY, "the vbar still has an expert cache");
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
  for (const TensorId tensor : tensors) manifest().RequireTensor(tensor);
  Replace(tensors, nullptr);
  const Lock lock(pager_.lock());
  // Pinning is slow, and under a packed plan the next steps need that RAM again.
  if (!source_.origins().bypasses_cache() && space_.plan().buffers.empty())
    pager_.host().arena().Trim();
} catch (...) {
  pager_.Rethrow();
}

void Vbar::SetEdit(std::span<const TensorId> tensors, const RepeatableEdit::Apply& apply) try {
  pager_.device().ThrowIfLost();
  RequireEditable(tensors);
  Replace(tensors, apply);
  pager_.membership().NoteChange();
} catch (...) {
  pager_.Rethrow();
}

void Vbar::RequireEditable(std::span<const TensorId> tensors) const {
  if (tensors.empty()) Fail(PAGER_ERROR_INVALID_ARGUMENT, "an edit needs a tensor");
  for (const TensorId id : tensors) {
    const Tensor& tensor = manifest().RequireTensor(id);
    const char* fault = nullptr;
    if (tensor.weight != manifest().tensors()[tensors[0]].weight) fault = "is of another weight";
    if (std::ranges::count(tensors, id) > 1) fault = "is named twice";
    if (tensor.bytes == 0) fault = "is empty";
    if (fault != nullptr)
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "cannot edit '{}', which {}", Printable(tensor.name),
           fault);
  }
}

// Gives the tensors their sources' bytes, and then that edit if there is one.
void Vbar::Replace(std::span<const TensorId> tensors, const RepeatableEdit::Apply& apply) {
  std::vector<bool> is_named(manifest().tensors().size());
  for (const TensorId tensor : tensors) is_named[tensor] = true;
  pager_.lock().Overcome(
      [&]() -> Obstacle {
        space_.leases.RequireNone();
        for (const RepeatableEdits::Ptr& edit : source_.edits().Of(tensors)) {
          // Its other tensors keep what it has made of them.
          if (!std::ranges::all_of(edit->tensors, [&](TensorId id) { return is_named[id]; }))
            return {.work = [this, edit] { WriteEdit(*edit, std::nullopt); }};
        }
        const std::vector<const Segment*> edited = source_.EditedSegmentsOf(tensors);
        if (Obstacle work = Discard(apply ? layout().SegmentsOf(tensors) : edited)) return work;
        if (apply || !source_.edits().empty()) space_.planner.Invalidate();
        source_.Revert(edited);
        if (apply) source_.AddEdit(tensors, apply);
        return {};
      },
      &space_.counters.host_waits);
}

// Evicts their pages, once no queued work uses them or their copies in RAM.
Obstacle Vbar::Discard(std::span<const Segment* const> segments) {
  for (const Segment* segment : segments) {
    Obstacle copying = space_.PageOf(*segment).Unfinished();
    if (!copying && source_.tables() != nullptr && source_.tables()->Holds(segment->tensor))
      copying.fence = space_.reads_in_place.Prune();
    if (copying && Keeps(Ordering::kRevertAfterCopies)) return copying;
  }
  FramePool& pool = pager_.table().pool();
  for (const Segment* segment : segments) {
    if (const Page& page = space_.PageOf(*segment); page.held)
      page.is_shared() ? pool.Retire(*page.frame) : pool.Evict(*page.frame);
  }
  return {};
}

void Vbar::WriteEdits(const std::optional<Stream>& stream) {
  std::unique_lock lock(pager_.lock());
  const std::vector<RepeatableEdits::Ptr> edits = source_.edits().All();
  lock.unlock();
  for (const RepeatableEdits::Ptr& edit : edits) WriteEdit(*edit, stream);
}

// A write lease applies it, and what that leaves takes its place.
void Vbar::WriteEdit(const RepeatableEdit& edit, const std::optional<Stream>& stream) {
  const TensorId tensor = edit.tensors.front();
  WriteUnchanged({tensor, 0, manifest().tensors()[tensor].bytes}, stream);
}

void Vbar::WriteUnchanged(const pager_range& range, const std::optional<Stream>& stream) {
  Lease lease;
  lease.stream = stream;
  lease.access = Access::kWrite;
  lease.whole_weights = false;
  AddRange(range, lease);
  Acquire(lease);
  lease.Unpin();
}

void Vbar::CheckFiles() { VouchForFiles(source_); }

void Vbar::RequireWeight(WeightId weight) const {
  if (weight >= manifest().weights().size()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no weight {}: the model has {}", weight,
         manifest().weights().size());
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
  WriteEdits(stream);
  lease.access = Access::kGraph;
  lease.whole_weights = false;
  for (const PageId page : footprint->held) {
    if (lease.pages.empty() || lease.pages.back().end != page) lease.pages.push_back({page, page});
    ++lease.pages.back().end;
  }
  lease.footprint = std::move(footprint);
  Acquire(lease);
}

void Vbar::PinBank(std::shared_ptr<const GraphFootprint> bank, Stream stream, Lease& lease) {
  lease.stream = stream;
  lease.access = Access::kExperts;
  lease.whole_weights = false;
  lease.footprint = std::move(bank);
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
  const Tensor& tensor = manifest().TensorOf(range);
  const Bytes padding = offset + bytes == tensor.bytes ? tensor.tail_padding : 0;
  lease.weights.push_back(tensor.weight);
  lease.pages.push_back(layout().Pages(layout().Offset(id) + offset, bytes + padding));
  lease.spans.push_back({static_cast<TensorId>(id), offset, bytes});
}

// Before a write to a part of a tensor, the rest is written with its own bytes, a page at a time. A
// tensor that has been edited so never needs its file again.
void Vbar::DetachFromSource(const pager_range& range, const std::optional<Stream>& stream) {
  std::unique_lock lock(pager_.lock());
  if (source_.edits().Of(range.tensor) != nullptr) return;  // The lease will take all of it.
  const std::vector<const Segment*> unwritten = source_.overlays().UnwrittenOf(range.tensor);
  lock.unlock();
  for (const Segment* segment : unwritten) {
    if (segment->tensor_offset < range.offset + range.bytes &&
        range.offset < segment->tensor_offset + segment->bytes) {
      continue;
    }
    WriteUnchanged({range.tensor, segment->tensor_offset, segment->bytes}, stream);
  }
}

void Vbar::Acquire(Lease& lease) {
  if (!std::ranges::is_sorted(lease.spans, {}, &Lease::Span::tensor))
    std::ranges::sort(lease.spans, {}, &Lease::Span::tensor);
  while (!PinCall(pager_, space_, unpinner_, keeper_, lease).Run()) {
  }
}

}  // namespace libpager
