#include "libpager/source/pinned_pages.h"

#include <absl/cleanup/cleanup.h>

namespace libpager {

void PinnedPages::Describe(const Request& request, Recipe& recipe) const {
  if (request.from_origin || !Has(request.page, kRaw)) return below_.Describe(request, recipe);
  const std::shared_ptr<HostBuffer>& buffer = pages_.at(request.page).buffer;
  if (recipe.buffers.empty() || recipe.buffers.back() != buffer) recipe.buffers.push_back(buffer);
  for (const Segment& segment : request.segments) {
    buffer->AddCopies(segment.vbar_offset - layout_.Start(request.page), segment.bytes,
                      request.base + segment.vbar_offset, recipe.copies);
  }
}

Bytes PinnedPages::RawBytes(PageId page) const {
  const Segment& last = layout_.Segments(page).back();
  return last.vbar_offset + last.bytes - layout_.Start(page);
}

const PinnedPages::PinnedPage* PinnedPages::Find(PageId page, uint64_t content) const {
  const auto found = pages_.find(page);
  return found != pages_.end() && found->second.content == content ? &found->second : nullptr;
}

bool PinnedPages::Has(PageId page, uint64_t content) const {
  const PinnedPage* pinned = Find(page, content);
  return pinned != nullptr && pinned->is_filled;
}

const PinnedPages::PinnedPage* PinnedPages::Promise(PageId page, uint64_t content, Bytes bytes) {
  bytes = RoundUp(bytes, kDirectBlock);
  PinningBudget& pinning = pool_.registrar().budget();
  if (!pinning.Take(bytes)) return nullptr;
  absl::Cleanup give_back = [&] { pinning.GiveBack(bytes); };
  auto buffer = HostBuffer::Promise(pool_.arena(), bytes, pool_.tallies().kept);
  if (buffer == nullptr) return nullptr;
  std::shared_future<void> placing = pool_.PlaceInBackground(buffer);
  const PinnedPage& pinned = pages_[page] = {std::move(buffer), content, std::move(placing)};
  std::move(give_back).Cancel();
  bytes_ += bytes;
  return &pinned;
}

void PinnedPages::NoteFilled(PageId page, const HostBuffer& buffer) {
  const auto found = pages_.find(page);
  if (found != pages_.end() && found->second.buffer.get() == &buffer)
    found->second.is_filled = true;
}

void PinnedPages::Drop(PageId page) {
  const auto dropped = pages_.extract(page);
  if (dropped.empty()) return;
  bytes_ -= dropped.mapped().buffer->bytes();
  pool_.registrar().budget().GiveBack(dropped.mapped().buffer->bytes());
}

void PinnedPages::Clear() {
  while (!pages_.empty()) Drop(pages_.begin()->first);
}

}  // namespace libpager
