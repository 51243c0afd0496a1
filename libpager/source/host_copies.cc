#include "libpager/source/host_copies.h"

namespace libpager {
namespace {

// What those reads take from the disk.
std::vector<Blocks> UncopiedParts(std::span<const Read> reads) {
  std::vector<Blocks> parts;
  for (const Read& read : reads) {
    if (read.direct != nullptr && read.locked == nullptr && read.cached == nullptr)
      parts.push_back({read.direct, read.FileOffset(), read.bytes});
  }
  return parts;
}

}  // namespace

void HostCopies::Describe(const Request& request, Recipe& recipe) const {
  const size_t earlier = recipe.reads.size();
  below_.Describe(request, recipe);
  if (!Has(request.page)) return;
  const PageCopy& copy = copies_[request.page];
  for (Read& read : std::span(recipe.reads).subspan(earlier)) {
    const auto is_its_file = [&](const Blocks& run) { return run.file == read.direct; };
    if (std::ranges::none_of(copy.runs, is_its_file)) continue;
    read.locked = copy.locked;
    read.cached = copy.cached;
  }
}

void HostCopies::NoteFill(PageId page, std::span<const Read> reads) {
  disk_bytes_ += SizeOf(WholeBlocks(UncopiedParts(reads)));
  if (!IsKept(page)) Drop(page);
}

void HostCopies::SetPacked(PageId page, bool is_packed) {
  if (copies_[page].is_packed != is_packed) Reset(page, is_packed);
}

void HostCopies::Reset(PageId page, bool is_packed) {
  Recipe recipe;
  Request request{page, layout_.Segments(page)};
  if (is_packed) request.packed = 0;
  below_.Describe(request, recipe);
  std::vector<Blocks> runs = WholeBlocks(UncopiedParts(recipe.reads));
  const Bytes bytes = SizeOf(runs);
  Drop(page);
  copies_[page] = {std::move(runs), bytes, is_packed};
}

bool HostCopies::Has(PageId page) const {
  const PageCopy& copy = copies_[page];
  return copy.cached != nullptr || (copy.locked != nullptr && !copy.locked->failed());
}

bool HostCopies::Start(PageId page, Keep keep, Urgency urgency, const std::string& label) {
  Drop(page);
  PageCopy& copy = copies_[page];
  if (keep == Keep::kCached) {
    copy.cached = CachedCopy::Reserve(pool_.ledger(), copy.runs);
    if (copy.cached == nullptr) return false;
    cached_bytes_ += copy.bytes;
  } else {
    HostPool::Tallies& tallies = pool_.tallies();
    copy.locked = LockedCopy::Start(
        pool_, copy.runs, keep == Keep::kLocked ? tallies.kept : tallies.passing, urgency, label);
    if (copy.locked == nullptr) return false;
    copy.for_one_fill = keep == Keep::kForOneFill;
    if (!copy.for_one_fill) locked_bytes_ += copy.bytes;
  }
  disk_bytes_ += copy.bytes;
  return true;
}

void HostCopies::Drop(PageId page) {
  PageCopy& copy = copies_[page];
  if (copy.cached != nullptr) cached_bytes_ -= copy.bytes;
  if (copy.locked != nullptr && !copy.for_one_fill) locked_bytes_ -= copy.bytes;
  copy.locked = nullptr;
  copy.cached = nullptr;
  copy.for_one_fill = false;
}

}  // namespace libpager
