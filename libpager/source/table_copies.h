#pragma once

#include <absl/functional/function_ref.h>

#include <map>

#include "libpager/host/pinned_copy.h"
#include "libpager/plan/layout.h"

namespace libpager {

// Pinned copies of a model's embedding tables, whose rows the device cannot read in their files.
// Each is made when it is first wanted, and later writes go into it too. A lease on a table guards
// its copy.
class TableCopies {
 public:
  TableCopies(const Manifest& manifest, HostPool& pool);
  ~TableCopies();

  // Of all that it may come to hold.
  Bytes bytes() const;
  Bytes pinned_bytes() const { return charged_; }
  bool MayHold(TensorId tensor) const;
  bool Holds(TensorId tensor) const;
  // It may be slow. Nothing if the budgets or the driver have no room, and then it may not hold it.
  std::optional<Address> AddressOf(TensorId tensor, absl::FunctionRef<void(HostSpan)> fill);
  // Adds what brings a segment from the device into its table's copy, if there is one.
  void AddWriteBack(const Segment& segment, Address from, std::vector<Copy>& copies) const;
  // No lease or queued work may use it.
  void Drop(TensorId tensor);

 private:
  struct Table {
    Bytes bytes = 0;
    std::atomic<bool> is_refused = false;
    std::unique_ptr<PinnedCopy> copy;
    std::atomic<Address> address = 0;
  };

  void Make(Table& table, absl::FunctionRef<void(HostSpan)> fill);

  HostPool& pool_;
  std::map<TensorId, Table> tables_;
  Mutex making_;
  std::atomic<Bytes> charged_ = 0;
};

}  // namespace libpager
