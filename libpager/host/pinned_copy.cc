#include "libpager/host/pinned_copy.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/base/error.h"

namespace libpager {

std::unique_ptr<PinnedCopy> PinnedCopy::TryMake(HostPool& pool, Bytes bytes) try {
  PinningBudget& pinning = pool.registrar().budget();
  if (!pinning.Take(bytes)) return nullptr;
  absl::Cleanup unpin = [&] { pinning.GiveBack(bytes); };
  if (!pool.ledger()->Take(bytes)) return nullptr;
  absl::Cleanup uncharge = [&] { pool.ledger()->GiveBack(bytes); };
  std::unique_ptr<PinnedCopy> copy(new PinnedCopy(pool, bytes));
  std::move(unpin).Cancel();
  std::move(uncharge).Cancel();
  std::byte* const data = copy->buffer_.emplace(pool.link(), bytes).data();
  copy->address_ = pool.link().device().AddressOfPinned(data);
  return copy;
} catch (const Error& error) {
  if (error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;
  return nullptr;
}

PinnedCopy::~PinnedCopy() {
  pool_.tallies().in_place -= bytes_;
  pool_.registrar().budget().GiveBack(bytes_);
  if (!buffer_) {
    pool_.ledger()->GiveBack(bytes_);
    return;
  }
  buffer_.reset();  // The RAM comes free in the background, before the ledger hears of it.
  pool_.link().slow_calls().Post(
      [ledger = pool_.ledger(), bytes = bytes_] { ledger->GiveBack(bytes); });
}

}  // namespace libpager
