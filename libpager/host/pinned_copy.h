#pragma once

#include "libpager/host/host_pool.h"

namespace libpager {

// Pinned memory in one piece, for kernels to read in place. It counts against both of the host's
// budgets.
class PinnedCopy {
 public:
  // Null if they or the driver have no room.
  static std::unique_ptr<PinnedCopy> TryMake(HostPool& pool, Bytes bytes);
  // No work may be queued on it from now on.
  ~PinnedCopy();

  HostSpan span() const { return {buffer_->data(), bytes_}; }
  Address address() const { return address_; }

 private:
  PinnedCopy(HostPool& pool, Bytes bytes) : pool_(pool), bytes_(bytes) {
    pool.tallies().in_place += bytes;
  }

  HostPool& pool_;
  const Bytes bytes_;
  std::optional<PinnedBuffer> buffer_;
  Address address_ = 0;
};

}  // namespace libpager
