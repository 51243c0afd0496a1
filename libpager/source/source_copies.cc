// A pooled source: the copies of its pages in RAM, and fills from those or from the disk.
#include "libpager/source/source.h"

namespace libpager {

void Source::OpenDirectFiles() {
  for (const Tensor& tensor : manifest_.tensors()) {
    const auto* extent = std::get_if<FileExtent>(&tensor.origin);
    if (extent == nullptr || direct_files_.contains(extent->file.get())) continue;
    direct_files_.emplace(extent->file.get(), pool_.OpenDirect(extent->file));
  }
  reads_around_cache_ = true;
  copies_.resize(layout_.page_count());
  for (PageId page = 0; page < layout_.page_count(); ++page) ResizeCopy(page);
}

Source::Mappings Source::Pool() {
  Mappings unused{std::move(claim_), windows_.GiveUp()};
  unused.claim->Forfeit();
  ++version_;
  OpenDirectFiles();
  return unused;
}

std::vector<Blocks> Source::FileBlocks(PageId page) const {
  std::vector<Copy> unused;
  return BlocksOf(Divide(page, 0, unused));
}

void Source::ResizeCopy(PageId page) {
  DropCopy(page);
  copies_[page].bytes = SizeOf(FileBlocks(page));
}

bool Source::HasCopy(PageId page) const {
  const PageCopy& copy = copies_[page];
  return copy.cached != nullptr || (copy.locked != nullptr && !copy.locked->failed());
}

bool Source::StartCopy(PageId page, Keep keep, Urgency urgency) {
  DropCopy(page);
  PageCopy& copy = copies_[page];
  if (keep == Keep::kCached) {
    copy.cached = CachedCopy::Reserve(pool_.ledger(), FileBlocks(page));
    if (copy.cached == nullptr) return false;
    cached_bytes_ += copy.bytes;
  } else {
    HostPool::Tallies& tallies = pool_.tallies();
    copy.locked = LockedCopy::Start(pool_, FileBlocks(page),
                                    keep == Keep::kLocked ? tallies.kept : tallies.passing, urgency,
                                    Label(page));
    if (copy.locked == nullptr) return false;
    copy.for_one_fill = keep == Keep::kForOneFill;
    if (!copy.for_one_fill) locked_bytes_ += copy.bytes;
  }
  disk_bytes_ += copy.bytes;
  return true;
}

void Source::DropCopy(PageId page) {
  PageCopy& copy = copies_[page];
  if (copy.cached != nullptr) cached_bytes_ -= copy.bytes;
  if (copy.locked != nullptr && !copy.for_one_fill) locked_bytes_ -= copy.bytes;
  copy = {copy.bytes};
}

Source::Mappings Source::Close() {
  for (PageId page = 0; page < copies_.size(); ++page) DropCopy(page);
  overlays_.Clear();
  return {std::move(claim_), windows_.GiveUp()};
}

void Source::UploadFromPool(PageId page, const TransferPtr& transfer, std::vector<Piece> pieces) {
  if (!HasCopy(page)) {
    DropCopy(page);
    disk_bytes_ += FileBytes(page);
  }
  const PageCopy copy = copies_[page];
  if (copy.locked == nullptr) return Stage(transfer, pieces, {.kept = copy.cached});
  if (copy.for_one_fill) DropCopy(page);

  std::vector<Piece> elsewhere;
  std::ranges::copy_if(pieces, std::back_inserter(elsewhere),
                       [](const Piece& piece) { return piece.direct == nullptr; });
  std::erase_if(pieces, [](const Piece& piece) { return piece.direct == nullptr; });
  Stage(transfer, elsewhere);
  transfer->AddParts(1);
  // We outlive this, since a vbar does not close before its transfers are queued.
  copy.locked->Then([this, transfer, pieces = std::move(pieces)](LockedCopy& read) {
    std::exception_ptr error;
    try {
      read.failed() ? Stage(transfer, pieces) : read.Submit(*transfer, pieces);
    } catch (...) {
      error = std::current_exception();
    }
    transfer->FinishPart(error);
  });
}

}  // namespace libpager
