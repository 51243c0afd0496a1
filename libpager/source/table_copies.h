#pragma once

#include <map>

#include "libpager/host/host_pool.h"

namespace libpager {

// Pinned copies of a model's embedding tables, for a device that cannot read files where they are.
// Each is made when it is first wanted. Thread-safe.
class TableCopies {
 public:
  TableCopies(const Manifest& manifest, HostPool& pool);
  ~TableCopies();

  // Of all that it may come to hold.
  Bytes bytes() const;
  Bytes pinned_bytes() const { return charged_; }
  bool MayHold(TensorId tensor) const;
  // It may be slow. Nothing if the budgets or the driver have no room, and then it may not hold it.
  std::optional<Address> AddressOf(TensorId tensor);

 private:
  struct Table {
    std::atomic<bool> is_refused = false;
    std::optional<PinnedBuffer> copy;
    Address address = 0;
  };

  void Copy(const Tensor& tensor, Table& table);

  const Manifest& manifest_;
  HostPool& pool_;
  std::map<TensorId, Table> tables_;
  Mutex copying_;
  std::atomic<Bytes> charged_ = 0;
};

}  // namespace libpager
