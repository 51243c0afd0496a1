#include "libpager/host/page_copy.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/page_cache.h"

namespace libpager {

std::vector<Blocks> WholeBlocks(std::span<const Blocks> parts) {
  std::map<std::shared_ptr<const DirectFile>, RangeSet> files;
  for (const auto& [file, offset, bytes] : parts) {
    const Bytes begin = RoundDown(offset, kDirectBlock);
    files[file].Add(begin, RoundUp(offset + bytes, kDirectBlock) - begin);
  }
  std::vector<Blocks> runs;
  for (const auto& [file, ranges] : files) {
    for (const auto& [offset, bytes] : ranges) runs.push_back({file, offset, bytes});
  }
  return runs;
}

Bytes SizeOf(std::span<const Blocks> runs) {
  Bytes bytes = 0;
  for (const Blocks& run : runs) bytes += run.bytes;
  return bytes;
}

std::shared_ptr<LockedCopy> LockedCopy::Start(HostPool& pool, std::vector<Blocks> runs,
                                              std::atomic<Bytes>& tally, Urgency urgency,
                                              std::string label) {
  const Bytes bytes = SizeOf(runs);
  std::shared_ptr<LockedCopy> copy(new LockedCopy(pool, std::move(runs), std::move(label)));
  PinningBudget& pinning = pool.registrar().budget();
  if (!pinning.Take(bytes)) return nullptr;
  absl::Cleanup give_back = [&] { pinning.GiveBack(bytes); };
  copy->buffer_ = HostBuffer::Promise(pool.arena(), bytes, tally);
  if (copy->buffer_ == nullptr) return nullptr;
  std::move(give_back).Cancel();
  copy->PostReads(urgency);
  return copy;
}

LockedCopy::~LockedCopy() {
  if (buffer_ != nullptr) pool_.registrar().budget().GiveBack(buffer_->bytes());
}

// A copy that is dropped before anything waits for it is not read to its end.
void LockedCopy::PostReads(Urgency urgency) {
  const Bytes step = pool_.staging().chunk;
  Bytes at = 0;
  for (const Blocks& run : runs_) {
    for (Bytes done = 0; done < run.bytes; done += step) {
      const Blocks chunk{run.file, run.offset + done, std::min(step, run.bytes - done)};
      {
        const Lock lock(mutex_);
        ++unfinished_;
      }
      const auto read = [wanted = weak_from_this(), chunk, at = at + done] {
        if (const std::shared_ptr<LockedCopy> copy = wanted.lock()) copy->Read(chunk, at);
      };
      pool_.disk().Post(read, urgency == Urgency::kDemand);
    }
    at += run.bytes;
  }
  FinishRead(false);
}

void LockedCopy::Read(const Blocks& chunk, Bytes at) {
  if (failed()) return FinishRead(true);
  try {
    buffer_->Place();
    const Link::Reading reading(pool_.link(), label_);
    Bytes offset = chunk.offset;
    for (const HostSpan span : buffer_->Spans(at, chunk.bytes)) {
      chunk.file->ReadBlocks(offset, span);
      offset += span.size();
    }
  } catch (const std::exception& error) {
    pool_.WarnOfFailedCopy(error.what());
    return FinishRead(true);
  }
  FinishRead(false);
}

void LockedCopy::FinishRead(bool failed) {
  std::vector<std::function<void()>> waiting;
  {
    const Lock lock(mutex_);
    failed_ |= failed;
    if (--unfinished_ == 0) waiting.swap(waiting_);
  }
  for (const std::function<void()>& next : waiting) next();
}

bool LockedCopy::failed() const {
  const Lock lock(mutex_);
  return failed_;
}

void LockedCopy::Then(std::function<void(LockedCopy&)> next) {
  {
    const Lock lock(mutex_);
    if (unfinished_ > 0) {
      waiting_.emplace_back([self = shared_from_this(), next = std::move(next)] { next(*self); });
      return;
    }
  }
  next(*this);
}

void LockedCopy::AddCopies(const Blocks& part, Address to, std::vector<Copy>& copies) const {
  Bytes at = 0;
  for (const Blocks& run : runs_) {
    if (run.file == part.file && run.offset <= part.offset &&
        part.offset + part.bytes <= run.offset + run.bytes) {
      return buffer_->AddCopies(at + part.offset - run.offset, part.bytes, to, copies);
    }
    at += run.bytes;
  }
  Fail(PAGER_ERROR_INTERNAL, "the copy of a page in RAM is out of date");
}

std::shared_ptr<CachedCopy> CachedCopy::Reserve(std::shared_ptr<HostLedger> ledger,
                                                std::vector<Blocks> runs) {
  std::shared_ptr<CachedCopy> copy(new CachedCopy);
  if (!ledger->Take(SizeOf(runs))) return nullptr;
  copy->ledger_ = std::move(ledger);
  copy->runs_ = std::move(runs);
  return copy;
}

CachedCopy::~CachedCopy() {
  for (const Blocks& run : runs_) DropBlocksFromCache(*run.file->file(), run.offset, run.bytes);
  if (ledger_ != nullptr) ledger_->GiveBack(SizeOf(runs_));
}

}  // namespace libpager
