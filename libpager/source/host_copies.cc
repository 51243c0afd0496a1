#include "libpager/source/host_copies.h"

namespace libpager {

void HostCopies::Describe(const Request& request, Recipe& recipe) const {
  const size_t earlier = recipe.reads.size();
  below_.Describe(request, recipe);
  if (!Has(request.page)) return;
  for (Read& read : std::span(recipe.reads).subspan(earlier)) {
    if (read.direct == nullptr) continue;
    read.locked = copies_[request.page].locked;
    read.cached = copies_[request.page].cached;
  }
}

void HostCopies::NoteFill(PageId page, Bytes bytes) {
  if (FileBytes(page) == 0) return;
  if (!Has(page)) disk_bytes_ += Portion(FileBytes(page), bytes, layout_.Payload(page));
  if (!IsKept(page)) Drop(page);
}

void HostCopies::NoteChange(PageId page) {
  Drop(page);
  copies_[page].bytes = SizeOf(BlocksOf(page));
}

std::vector<Blocks> HostCopies::BlocksOf(PageId page) const {
  Recipe recipe;
  below_.Describe({page, layout_.Segments(page)}, recipe);
  std::vector<Blocks> parts;
  for (const Read& read : recipe.reads) {
    if (read.direct != nullptr) parts.push_back({read.direct, read.FileOffset(), read.bytes});
  }
  return WholeBlocks(parts);
}

bool HostCopies::Has(PageId page) const {
  const PageCopy& copy = copies_[page];
  return copy.cached != nullptr || (copy.locked != nullptr && !copy.locked->failed());
}

bool HostCopies::Start(PageId page, Keep keep, Urgency urgency, const std::string& label) {
  Drop(page);
  PageCopy& copy = copies_[page];
  if (keep == Keep::kCached) {
    copy.cached = CachedCopy::Reserve(pool_.ledger(), BlocksOf(page));
    if (copy.cached == nullptr) return false;
    cached_bytes_ += copy.bytes;
  } else {
    HostPool::Tallies& tallies = pool_.tallies();
    copy.locked =
        LockedCopy::Start(pool_, BlocksOf(page),
                          keep == Keep::kLocked ? tallies.kept : tallies.passing, urgency, label);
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
  copy = {copy.bytes};
}

}  // namespace libpager
