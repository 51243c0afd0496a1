#include "libpager/paging/filler.h"

#include <algorithm>

namespace libpager {
namespace {

// A longer copy is no faster, and would start later.
constexpr Bytes kLongestRun = 16 * kMiB;

}  // namespace

// Before it is described, since a failure may leave a part of it in the recipe.
void Filler::Join(Page& page, PageId named) {
  run_.push_back(&page);
  if (transfer_ == nullptr) {
    transfer_ = std::make_shared<Transfer>(space_.runner.link(), urgency_, FenceSet(),
                                           space_.source.Label(named));
  }
  transfer_->AddAfter(page.Work());
  page.filling = transfer_;
}

bool Filler::Wants(const Segment& segment) const {
  return only_.empty() || std::ranges::binary_search(only_, &segment);
}

bool Filler::WantsAllOf(const Page& page) const {
  const auto wants = [this](const Segment& segment) { return Wants(segment); };
  return only_.empty() || std::ranges::all_of(space_.layout.Segments(page.id), wants);
}

bool Filler::HasAllItWants(const Page& page) const {
  for (size_t i = 0; i < page.missing.size(); ++i) {
    if (page.missing[i] && Wants(space_.layout.Segments(page.id)[i])) return false;
  }
  return true;
}

bool Filler::Continues(const Page& page) const {
  return transfer_ != nullptr && run_.back()->IsFollowedBy(page) &&
         bytes_ + page.bytes <= kLongestRun;
}

void Filler::NoteUnedited(Page& page, std::span<const Segment> part) const {
  const std::span<const Segment> segments = space_.layout.Segments(page.id);
  for (const Segment& segment : part) {
    if (!space_.source.edits().Covers(segment)) continue;
    page.unedited.resize(segments.size());
    page.unedited[&segment - segments.data()] = true;
  }
}

void Filler::Copy(Page& page) {
  const std::span<const Segment> segments = space_.layout.Segments(page.id);
  std::vector<bool> missing = page.missing;
  if (!page.held && !WantsAllOf(page)) missing.assign(segments.size(), true);
  if (!Continues(page)) Flush();
  Join(page, page.id);
  bytes_ += page.bytes;
  const bool stays = page.frame->slot >= space_.plan().ring_slots;
  const size_t earlier_reads = recipe_.reads.size();
  const auto describe = [&](std::span<const Segment> part) {
    // A pinned copy has the edits, and a part is reloaded so that it has none.
    const bool from_origin = !missing.empty() && space_.source.edits().Covers(part.front());
    space_.source.Describe({page.id, part, space_.BaseOf(page), stays, from_origin}, recipe_);
    if (from_origin || !space_.source.pinned().Has(page.id, PinnedPages::kRaw))
      NoteUnedited(page, part);
  };
  Bytes bytes = missing.empty() ? space_.layout.Payload(page.id) : 0;
  if (missing.empty()) describe(segments);
  if (page.held) page.missing_before = page.missing;
  for (size_t i = 0; i < missing.size(); ++i) {
    if (!missing[i] || !Wants(segments[i])) continue;
    describe(segments.subspan(i, 1));
    missing[i] = false;
    bytes += segments[i].is_padding ? 0 : segments[i].bytes;
  }
  if (std::ranges::count(missing, true) == 0) missing.clear();
  page.missing = std::move(missing);
  space_.source.copies().NoteFill(page.id, std::span(recipe_.reads).subspan(earlier_reads));
  space_.counters.uploaded_bytes += bytes;
}

void Filler::Decode(Page& page, Page& buffer, const PackedPlace& place) {
  Flush();
  PackedSlot& slot = buffer.packed_slots[place.index];
  PackedSource& packed = space_.source.packed();
  const uint64_t content = packed.ContentOf(page.id);
  const bool is_there = slot.content == content;
  const bool is_from_cache = !is_there && !packed.HasCopy(page.id);
  space_.source.Describe(space_.PackedRequest(page.id, buffer.address + place.offset, is_there),
                         recipe_);
  buffer.reads.Prune();
  buffer.writes.Prune();
  FenceSet input_work = buffer.Work();
  input_work.Add(slot.work);
  run_.push_back(&buffer);
  Join(page, page.id);
  slot.latest = transfer_;
  slot.content = is_from_cache ? 0 : content;  // The caches' form is not the device's.
  if (is_from_cache) space_.source.copies().NoteFill(page.id, recipe_.reads);
  const bool is_check = recipe_.decode->tally != nullptr;
  if (is_check) packed.caches()->BeginCheck(page.id, transfer_);
  (is_check ? space_.counters.uploaded_bytes : space_.counters.decoded_bytes) +=
      space_.layout.Payload(page.id);
  if (!is_there) space_.counters.uploaded_bytes += recipe_.decode->packed_bytes;
  Run(std::move(input_work));
}

void Filler::Commit(Page& buffer, const PackedPlace& place) {
  if (buffer.is_committed) return;
  run_.insert(run_.begin(), &buffer);
  buffer.packed_slots[place.index].latest = transfer_;
  Flush();
}

void Filler::Commit(Page& buffer, PageId page) {
  if (buffer.is_committed) return;
  Flush();
  Join(buffer, page);
  Flush();
}

void Filler::Stock(const GraphFootprint::Buffer& wanted) {
  Flush();
  Page& buffer = *wanted.page;
  if (PackedSlot& tables = buffer.packed_slots.front(); wanted.page->bank && tables.content == 0) {
    Join(buffer, 0);
    tables.latest = transfer_;
    wanted.page->bank->AddZeroing(buffer.address, recipe_.copies);
    tables.content = ++wanted.page->bank->version;
  }
  for (const auto& [page, place] : wanted.kept) {
    PackedSlot& slot = buffer.packed_slots[place.index];
    const uint64_t content = space_.source.packed().ContentOf(page);
    if (slot.content == content) continue;
    if (transfer_ == nullptr) Join(buffer, page);
    transfer_->AddAfter(slot.work);
    slot.latest = transfer_;
    slot.content = 0;
    space_.source.Describe({.page = page, .packed = buffer.address + place.offset}, recipe_);
    space_.counters.uploaded_bytes += std::exchange(recipe_.decode, {})->packed_bytes;
    slot.content = content;
  }
  Flush();
}

void Filler::Flush() noexcept {
  recipe_.decode.reset();
  if (transfer_ != nullptr) Run({});
  recipe_ = {};
  run_.clear();
}

// Pages that the driver has yet to map are filled once the lock is dropped, and so are all after
// them, to keep their order.
void Filler::Run(FenceSet input_work) noexcept {
  const TransferPtr transfer = std::exchange(transfer_, nullptr);
  Recipe recipe = std::exchange(recipe_, {});
  bytes_ = 0;
  const auto is_committed = [](const Page* page) { return page->is_committed.load(); };
  if (!lock_.has_deferred() && std::ranges::all_of(run_, is_committed))
    return space_.runner.Run(std::move(recipe), transfer, std::move(input_work));
  try {
    lock_.Defer([&store = store_, &runner = space_.runner, pages = run_, transfer,
                 recipe = std::move(recipe), input_work = std::move(input_work)]() mutable {
      try {
        for (Page* page : pages) store.Commit(*page);
      } catch (...) {
        recipe = {};  // The vbar may close once the part is finished.
        return transfer->FinishPart(std::current_exception());
      }
      runner.Run(std::move(recipe), transfer, std::move(input_work));
    });
  } catch (...) {
    transfer->FinishPart(std::current_exception());
  }
}

}  // namespace libpager
