#include "libpager/transfer/stream_runner.h"

#include <algorithm>

#include "libpager/base/ordering.h"

namespace libpager {
namespace {

bool IsOfChangedFile(const Read& read) {
  const FileGuard* guard = read.extent() != nullptr ? read.extent()->file->guard() : nullptr;
  return guard != nullptr && guard->has_changed();
}

// Turns the reads of registered windows into copies, which must be queued before the passes go. If
// a writer is in the way, it is a reader thread that waits for it.
[[nodiscard]] std::vector<FileGuard::Pass> CopyFromWindows(Recipe& recipe) {
  std::vector<FileGuard::Pass> passes;
  std::erase_if(recipe.reads, [&](const Read& read) {
    if (!read.is_registered()) return false;
    FileGuard* guard = read.window->file->guard();
    if (guard != nullptr && passes.emplace_back(guard->TryEnter()) == nullptr) return false;
    recipe.copies.push_back(read.FromWindow());
    return true;
  });
  return passes;
}

void SubmitCopies(const Recipe& recipe, Transfer& transfer) {
  if (recipe.copies.empty()) return;
  const FencePtr copied = transfer.Submit(recipe.copies).fence;
  if (!Keeps(Ordering::kHostBufferReuseAfterCopy)) return;
  for (const std::shared_ptr<HostBuffer>& buffer : recipe.buffers) buffer->Guard(copied);
}

}  // namespace

void StreamRunner::Run(Recipe recipe, const TransferPtr& transfer, FenceSet input_work) noexcept {
  TransferPtr copying = transfer;
  std::exception_ptr error;
  try {
    if (!recipe.decode) {
      // Only edited tensors can be pinned then, and they need nothing of it.
      std::erase_if(recipe.reads, IsOfChangedFile);
    } else if (recipe.moves_nothing()) {
      transfer->Decode(*recipe.decode, std::move(input_work));
    } else {
      // The page that is to be compared is filled too.
      if (recipe.decode->tally != nullptr && Keeps(Ordering::kCheckedFillAfterWork))
        input_work.Add(transfer->after());
      copying = std::make_shared<Transfer>(link_, transfer->urgency(), std::move(input_work),
                                           transfer->label());
      copying->Feed(transfer, *recipe.decode);
    }
    Bring(recipe, copying);
  } catch (...) {
    error = std::current_exception();
  }
  copying->FinishPart(error);
}

void StreamRunner::Bring(Recipe& recipe, const TransferPtr& transfer) {
  MergeNeighbours(recipe);
  const std::vector<FileGuard::Pass> passes = CopyFromWindows(recipe);
  std::vector<Read>& reads = recipe.reads;
  for (auto next = reads.begin(); next != reads.end();) {
    const auto end = std::find_if(next, reads.end(),
                                  [&](const Read& read) { return read.locked != next->locked; });
    next->locked != nullptr ? CopyOnceInRam({next, end}, transfer) : Stage({next, end}, transfer);
    next = end;
  }
  SubmitCopies(recipe, *transfer);
}

// They all lie in one locked copy.
void StreamRunner::CopyOnceInRam(std::vector<Read> reads, const TransferPtr& transfer) {
  const std::shared_ptr<LockedCopy> locked = reads.front().locked;
  for (Read& read : reads) read.locked = nullptr;
  std::function<void(LockedCopy&)> copy = [this, transfer,
                                           reads = std::move(reads)](LockedCopy& in_ram) {
    std::exception_ptr error;
    try {
      if (in_ram.failed()) {
        Stage(reads, transfer);
      } else {
        Recipe recipe{.buffers = {in_ram.buffer()}};
        for (const Read& read : reads)
          in_ram.AddCopies({read.direct, read.FileOffset(), read.bytes}, read.to, recipe.copies);
        SubmitCopies(recipe, *transfer);
      }
    } catch (...) {
      error = std::current_exception();
    }
    transfer->FinishPart(error);
  };
  transfer->AddParts(1);
  locked->Then(std::move(copy));
}

// Has the readers do it, as further parts of the transfer.
void StreamRunner::Stage(std::span<const Read> reads, const TransferPtr& transfer) {
  std::shared_ptr<CacheDropper> dropper = CacheDropper::For(reads);
  std::vector<ReadJob> jobs;
  Bytes room = 0;
  for (Read rest : reads) {
    // A window that is on its way will most likely take the read in one copy.
    const bool whole = rest.window != nullptr && rest.window->state != Window::State::kRefused;
    while (rest.bytes > 0) {
      if (room == 0) {
        jobs.push_back({transfer, {}, &staged_bytes_, dropper});
        room = readers_.chunk();
      }
      Read& part = jobs.back().reads.emplace_back(rest);
      if (!whole) {
        // So that no block of the disk is read by two jobs.
        const Bytes over = rest.direct ? (rest.FileOffset() + room) % kDirectBlock : 0;
        if (part.bytes > room) part.bytes = room > over ? room - over : room;
        room = part.bytes < rest.bytes ? 0 : room - part.bytes;
      }
      rest.to += part.bytes;
      rest.offset += part.bytes;
      rest.bytes -= part.bytes;
    }
  }
  dropper = nullptr;  // So that a reader drops what is cached, and not this thread under its lock.
  transfer->AddParts(jobs.size());
  readers_.Post(jobs);
}

}  // namespace libpager
