#include "libpager/paging/graph.h"

#include <absl/cleanup/cleanup.h>

namespace libpager {

Graph::Graph(Vbar& vbar) : vbar_(vbar), pager_(vbar.pager()), space_(vbar.space()) {
  try {
    pager_.device().ThrowIfLost();
    if (pager_.device().info().is_host) {
      Fail(PAGER_ERROR_UNSUPPORTED, "the host device has no graphs");
    }
    vbar_.WriteEdits(std::nullopt);
    PinWhatStreams();
    Plan();
  } catch (...) {
    pager_.Rethrow();
  }
}

// The second time round, the plan makes do with the packed pages that did find room.
void Graph::PinWhatStreams() {
  constexpr int kMostPasses = 4;  // One counts, one packs, and a page can miss its buffer.
  PageKeeper& keeper = vbar_.keeper();
  const absl::Cleanup end = [&] {
    const Lock lock(pager_.lock());
    keeper.EndPreparing();
  };
  AwaitWindows();
  for (const bool is_last : {false, true}) {
    for (int pass = 0; pass < kMostPasses; ++pass) {
      std::vector<PageId> wanted;
      pager_.lock().Overcome([&] {
        space_.leases.RequireNone();
        pager_.BeginUse(space_, 0);
        space_.planner.PlanForGraphs(true);
        return keeper.PrepareGraph(!is_last, wanted);
      });
      if (wanted.empty()) break;
      for (const PageId page : wanted) vbar_.Bring(page);
    }
  }
}

void Graph::Plan() {
  std::shared_ptr<const GraphFootprint> planned;
  pager_.lock().Overcome([&]() {
    space_.leases.RequireNone();
    pager_.BeginUse(space_, 0);
    space_.planner.PlanForGraphs(true);
    if (Obstacle planning = space_.UpdatePlan()) return planning;
    // If the graph keeps each frame's address and size, they must be the plan's.
    FramePool& pool = pager_.table().pool();
    if (!pool.store().keeps_addresses() && !space_.HasOnlyItsSlots()) {
      pool.RetireUnpinned(&space_);
      pool.store().TrimUnused();
      if (Obstacle releasing = pool.Reap()) return releasing;
    }
    capture_ = std::make_unique<Capture>(space_, pool.store(), pager_.lock());
    planned = std::make_shared<GraphFootprint>(capture_->Planned());
    return Obstacle{};
  });
  RequireDirectCopies(*planned);
  vbar_.Pin(planned, std::nullopt, scope_);
  const Lock lock(pager_.lock());
  RequireSameSources(*planned);
  space_.graph_bytes.push_back(planned->device_bytes);
  listing_ = std::prev(space_.graph_bytes.end());
  space_.capture = capture_.get();
}

void Graph::RequireSameSources(const GraphFootprint& planned) const {
  if (space_.source.version() != planned.source_version)
    Fail(PAGER_ERROR_BUSY, "the weights were changed while the capture began");
}

// Nothing may wait for the driver during the capture, so every window that it could use is awaited.
void Graph::AwaitWindows() {
  std::vector<std::shared_ptr<Window>> windows;
  {
    const Lock lock(pager_.lock());
    windows = space_.source.origins().windows().all();
  }
  for (const std::shared_ptr<Window>& window : windows) pager_.host().registrar().Await(window);
}

void Graph::RequireDirectCopies(const GraphFootprint& planned) {
  const Lock lock(pager_.lock());
  RequireSameSources(planned);
  for (const PageId page : planned.streamed) {
    if (pager_.table().store().remaps_ring()) {
      Fail(PAGER_ERROR_UNSUPPORTED,
           "a graph cannot stream on the unaliased memory path, which maps anew in every step: set "
           "PAGER_MEMORY_PATH=plain, or raise the budget until the whole model fits");
    }
    if (capture_->CanFill(page)) continue;
    Fail(PAGER_ERROR_UNSUPPORTED,
         "a graph cannot stream '{}', which the CPU has to read first: raise the {} budget, "
         "or the budget until the whole model fits",
         Printable(space_.source.Label(page)),
         space_.source.origins().bypasses_cache() ? "host" : "pinning");
  }
}

void Graph::EndCapture() {
  const Lock lock(pager_.lock());
  if (capture_ == nullptr) return;
  if (capture_->leases() > 0) Fail(PAGER_ERROR_BUSY, "a lease of the capture is still held");
  space_.capture = nullptr;
  const std::unique_ptr<Capture> ended = std::move(capture_);
  vbar_.Release(scope_);  // Nothing has run under it.
  footprint_ = std::make_shared<GraphFootprint>(ended->Finish());
  *listing_ = footprint_->device_bytes;
}

void Graph::Pin(const std::optional<Stream>& stream, Lease& lease) {
  if (footprint_ == nullptr) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "the graph's capture has {}",
         capturing() ? "not ended" : "failed");
  }
  vbar_.Pin(footprint_, stream, lease);
}

Graph::~Graph() {
  const Lock lock(pager_.lock());
  if (space_.capture == capture_.get()) space_.capture = nullptr;
  space_.graph_bytes.erase(listing_);
  pager_.headroom().NoteStale();
}

}  // namespace libpager
