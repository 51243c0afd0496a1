#include "libpager/host/host_ledger.h"

#include <algorithm>

#include "libpager/os/mapping.h"
#include "libpager/os/page_cache.h"

namespace libpager {

FileRanges::FileRanges(const Manifest& manifest) {
  for (const Tensor& tensor : manifest.tensors()) Add(tensor, 0, tensor.bytes);
}

void FileRanges::Add(const Tensor& tensor, Bytes offset, Bytes bytes) {
  const auto* extent = std::get_if<FileExtent>(&tensor.origin);
  if (extent == nullptr || bytes == 0) return;
  const Bytes page = SystemPageBytes();
  const Bytes begin = RoundDown(extent->offset + offset, page);
  Add(extent->file, begin, RoundUp(extent->offset + offset + bytes, page) - begin);
}

void FileRanges::Add(const std::shared_ptr<const File>& file, Bytes offset, Bytes bytes) {
  files_.try_emplace(file->contents(), InFile{file}).first->second.ranges.Add(offset, bytes);
}

void FileRanges::Add(const FileRanges& others) {
  for (const auto& [contents, part] : others.files_) {
    for (const auto& [offset, bytes] : part.ranges) Add(part.file, offset, bytes);
  }
}

Bytes FileRanges::bytes() const {
  Bytes bytes = 0;
  for (const auto& [contents, part] : files_) bytes += part.ranges.bytes();
  return bytes;
}

// A file that nobody else claims goes whole, with what the kernel read ahead in it.
void FileRanges::DropFromCache(const FileRanges& except) const {
  for (const auto& [contents, part] : files_) {
    Bytes begin = 0;
    if (const auto spared = except.files_.find(contents); spared != except.files_.end()) {
      for (const auto& [offset, bytes] : spared->second.ranges) {
        DropWithReadAhead(*part.file, begin, offset - begin);
        begin = offset + bytes;
      }
    }
    DropWithReadAhead(*part.file, begin, Less(part.file->size(), begin));
  }
}

bool HostLedger::Charge(Bytes bytes, bool may_overdraw) {
  if (!may_overdraw && bytes > Less(limit_, taken_)) return false;
  peak_ = std::max<Bytes>(peak_, taken_ += bytes);
  return true;
}

bool HostLedger::Take(Bytes bytes, bool may_overdraw) {
  const Lock lock(mutex_);
  return Charge(bytes, may_overdraw);
}

FileRanges HostLedger::Claimed() const {
  FileRanges all;
  for (const CacheClaim* claim : claims_) all.Add(claim->ranges());
  return all;
}

std::shared_ptr<CacheClaim> HostLedger::Claim(const FileRanges& ranges) {
  auto claim = std::make_shared<CacheClaim>(shared_from_this(), ranges);
  const Lock lock(mutex_);
  FileRanges all = Claimed();
  all.Add(ranges);
  const Bytes more = all.bytes() - claimed_;
  if (!Charge(more, /*may_overdraw=*/false)) return nullptr;
  claimed_ += more;
  claims_.push_back(claim.get());
  return claim;
}

void HostLedger::End(const CacheClaim& claim) {
  if (claim.forfeited()) {
    FileRanges wanted;
    {
      const Lock lock(mutex_);
      for (const CacheClaim* other : claims_) {
        if (!other->forfeited()) wanted.Add(other->ranges());
      }
    }
    claim.ranges().DropFromCache(wanted);  // This can take seconds.
  }
  const Lock lock(mutex_);
  claims_.remove(&claim);
  const Bytes left = Claimed().bytes();
  taken_ -= claimed_.exchange(left) - left;
}

}  // namespace libpager
