#include "libpager/paging/capture.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"

namespace libpager {
namespace {

// A page outside the plan needs an address to capture before it has a frame.
size_t SpareFrames(const AddressSpace& space, const FrameStore& store) {
  const Plan& plan = space.plan();
  const Bytes spare = Less(space.share, plan.resident_bytes + plan.ring_bytes + plan.buffer_bytes +
                                            (space.bank() != nullptr ? space.bank()->bytes : 0));
  return store.keeps_addresses() ? spare / space.layout.unit_bytes() : 0;
}

}  // namespace

Capture::Capture(const AddressSpace& space, const FrameStore& store, PagerLock& pagers_lock)
    : space_(space),
      pagers_lock_(pagers_lock),
      slot_of_(space.plan().slots),
      bank_(space.bank()),
      runner_(space.runner.link().device()),
      ring_(space.plan().ring_slots),
      used_(slot_of_.size()),
      spare_frames_(SpareFrames(space, store)) {
  std::map<std::pair<uint32_t, uint32_t>, Packed*> first_users;
  for (PageId page = 0; page < slot_of_.size(); ++page) {
    if (space.BufferOf(page) == nullptr || !space.source.MayDecodeInGraph(page)) continue;
    Packed& packed = packed_[page] = {space.BufferOf(page), space.plan().packed[page]};
    const auto [first, is_new] =
        first_users.emplace(std::pair(packed.place.buffer, packed.place.index), &packed);
    if (!is_new) packed.is_kept = first->second->is_kept = false;
  }
}

GraphFootprint Capture::Planned() const {
  std::vector<bool> planned(slot_of_.size());
  std::vector<Slot> ring(ring_.size());
  for (const Fill& fill : space_.plan().fills) {
    planned[fill.page] = true;
    if (Streams(fill.page)) ring[slot_of_[fill.page]].occupant = fill.page;
  }
  GraphFootprint footprint = FootprintOf(planned, ring, bank_ != nullptr);
  footprint.uses_sources = !footprint.buffers.empty();
  return footprint;
}

GraphFootprint Capture::Finish() const {
  if (failure_) std::rethrow_exception(failure_);
  GraphFootprint footprint = FootprintOf(used_, ring_, bank_stream_.has_value());
  for (const PageId page : footprint.held)
    footprint.places.push_back(GraphFootprint::Place::Of(space_.pages[page]));
  for (const GraphFootprint::Buffer& buffer : footprint.buffers)
    footprint.places.push_back(GraphFootprint::Place::Of(*buffer.page));
  footprint.host_buffers = host_buffers_;
  footprint.copied_bytes = copied_bytes_;
  footprint.decoded_bytes = decoded_bytes_;
  footprint.uses_sources = runner_.has_run() || read_in_place_ || bank_stream_;
  return footprint;
}

GraphFootprint Capture::FootprintOf(const std::vector<bool>& used, const std::vector<Slot>& ring,
                                    bool with_bank) const {
  GraphFootprint footprint{.source_version = space_.source.version()};
  for (PageId page = 0; page < used.size(); ++page) {
    if (!used[page]) continue;
    if (Streams(page)) footprint.streamed.push_back(page);
    const PageId holder = Streams(page) ? ring[slot_of_[page]].occupant.value_or(page) : page;
    if (holder == page) {
      footprint.held.push_back(page);
    } else {
      footprint.aliases.push_back({page, holder});
    }
  }
  footprint.device_bytes = space_.layout.Size(footprint.held);
  std::map<uint32_t, GraphFootprint::Buffer> buffers;
  for (const auto& [page, packed] : packed_) {
    if (!used[page]) continue;
    GraphFootprint::Buffer& buffer = buffers[packed.place.buffer];
    buffer.page = packed.buffer;
    if (packed.is_kept) buffer.kept.emplace_back(page, packed.place);
  }
  if (with_bank) buffers[PackedPlace::kNoBuffer].page = bank_;
  for (auto& [number, buffer] : buffers) {
    footprint.device_bytes += buffer.page->bytes;
    footprint.buffers.push_back(std::move(buffer));
  }
  return footprint;
}

void Capture::CheckRoom(const Lease& lease, std::span<const PageId> pages) const {
  std::map<SlotId, PageId> wanted;
  size_t unplanned = 0;
  bool clash = false;
  for (const PageId page : pages) {
    if (slot_of_[page] == kNoSlot && !used_[page]) ++unplanned;
    if (!Streams(page)) continue;
    const Slot& slot = ring_[slot_of_[page]];
    clash |=
        !wanted.emplace(slot_of_[page], page).second || (slot.pins > 0 && slot.occupant != page);
  }
  if (!clash && unplanned <= spare_frames_) return;
  Fail(PAGER_ERROR_UNSUPPORTED,
       "the plan has no room for '{}' at this point of the step. A graph needs the same pins in "
       "every step: run three such steps before the capture",
       Printable(space_.manifest.weights()[lease.weights[0]].name));
}

// The stream orders each pin's kernels behind the readers of the one before.
void Capture::PinBank(const Lease& lease) {
  if (is_bank_pinned_)
    Fail(PAGER_ERROR_BUSY, "the experts are busy: their cache has one lease at a time");
  if (lease.footprint->buffers.front().page != bank_)
    Fail(PAGER_ERROR_BUSY, "the expert cache was resized while the capture began");
  if (bank_stream_ && bank_stream_ != lease.stream)
    Fail(PAGER_ERROR_UNSUPPORTED, "in a graph, all pins of experts must be on one stream");
  bank_stream_ = lease.stream;
  is_bank_pinned_ = true;
}

void Capture::RunBesideBank(std::function<void(Stream)> guess) {
  if (bank_stream_ && Keeps(Ordering::kGuessAfterResolve))
    before_guess_.assign(1, runner_.Record(*bank_stream_));
  guess_ = std::move(guess);
}

void Capture::Pin(Lease& lease) {
  if (failure_) std::rethrow_exception(failure_);
  if (runner_.has_capture_ended()) {
    Fail(PAGER_ERROR_UNSUPPORTED, "a capture scope is for one graph, and its capture has ended");
  }
  const std::vector<PageId> pages = lease.DistinctPages();
  CheckRoom(lease, pages);
  if (lease.access == Access::kExperts) PinBank(lease);
  try {
    if (!std::exchange(has_started_, true)) runner_.Record(*lease.stream);
    std::vector<PageId> missing;
    for (const PageId page : pages) {
      if (Streams(page) && ring_[slot_of_[page]].occupant != page) missing.push_back(page);
    }
    // Each node costs the link a few microseconds. Half of the ring can be read meanwhile.
    const size_t runs = DivideUp(missing.size(), std::max<size_t>(ring_.size() / 2, 1));
    for (size_t run = 0; run < runs; ++run) {
      const size_t first = missing.size() * run / runs;
      FillIn(std::span(missing).subspan(first, missing.size() * (run + 1) / runs - first));
    }
    std::vector<Node> fills;
    for (const PageId page : pages) {
      if (Streams(page)) fills.push_back(ring_[slot_of_[page]].filled);
    }
    if (lease.access == Access::kExperts && guess_)
      fills.push_back(runner_.Run(before_guess_, std::exchange(guess_, {})));
    runner_.HoldBack(*lease.stream, fills);
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
  for (const PageId page : pages) {
    if (Streams(page)) ++ring_[slot_of_[page]].pins;
    if (slot_of_[page] == kNoSlot && !used_[page]) --spare_frames_;
    used_[page] = true;
  }
  read_in_place_ |= lease.in_place;
  ++leases_;
  lease.lessor = this;
}

void Capture::Describe(PageId page, Recipe& recipe) const {
  space_.source.Describe({page, space_.layout.Segments(page), space_.BaseOf(space_.pages[page])},
                         recipe);
}

std::optional<Recipe> Capture::DescribePacked(PageId page) const {
  const auto found = packed_.find(page);
  if (found == packed_.end()) return {};
  const auto& [buffer, place, is_kept] = found->second;
  Recipe recipe;
  space_.source.Describe(space_.PackedRequest(page, buffer->address + place.offset, is_kept),
                         recipe);
  return GraphRunner::CanRun(recipe) ? std::optional(std::move(recipe)) : std::nullopt;
}

bool Capture::CanFill(PageId page) const {
  Recipe raw;
  Describe(page, raw);
  return GraphRunner::CanRun(raw) || DescribePacked(page);
}

// Raw neighbours share a recipe.
void Capture::FillIn(std::span<const PageId> pages) {
  Recipe raw;
  std::vector<PageId> run;
  const auto end_run = [&] {
    if (!run.empty()) Run(std::exchange(raw, {}), std::exchange(run, {}));
  };
  for (const PageId page : pages) {
    const Bytes payload = space_.layout.Payload(page);
    if (std::optional<Recipe> packed = DescribePacked(page)) {
      const CodecJob job = *packed->decode;
      decoded_bytes_ += payload;
      if (!packed->moves_nothing()) copied_bytes_ += job.packed_bytes;
      std::optional<Node>& decoded = last_decodes_[job.packed];
      decoded = Run(std::move(*packed), {&page, 1}, decoded);
      continue;
    }
    if (!run.empty() && !space_.pages[run.back()].IsFollowedBy(space_.pages[page])) end_run();
    Describe(page, raw);
    run.push_back(page);
    copied_bytes_ += payload;
  }
  end_run();
}

Capture::Node Capture::Run(Recipe recipe, std::span<const PageId> pages,
                           std::optional<Node> decoded) {
  std::vector<Node> readers;
  for (const PageId page : pages)
    std::ranges::copy(ring_[slot_of_[page]].readers, std::back_inserter(readers));
  std::ranges::copy(recipe.buffers, std::back_inserter(host_buffers_));
  const Node filled = runner_.Run(std::move(recipe), readers, decoded);
  for (const PageId page : pages) ring_[slot_of_[page]] = {.occupant = page, .filled = filled};
  return filled;
}

// The lease ends whatever the driver says: a capture that has failed cannot be tried again.
void Capture::Unpin(Lease& lease, const std::optional<Event>& after) {
  if (after) Fail(PAGER_ERROR_UNSUPPORTED, "a lease of a capture ends on its own stream");
  const Lock lock(pagers_lock_);
  lease.lessor = nullptr;
  --leases_;
  is_bank_pinned_ &= lease.access != Access::kExperts;
  try {
    std::optional<Node> end;
    for (const PageId page : lease.DistinctPages()) {
      if (!Streams(page)) continue;
      if (!end) end = runner_.Record(*lease.stream);
      Slot& slot = ring_[slot_of_[page]];
      slot.readers.push_back(*end);
      --slot.pins;
    }
  } catch (...) {
    failure_ = std::current_exception();
  }
}

}  // namespace libpager
