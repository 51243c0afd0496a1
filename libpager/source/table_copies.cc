#include "libpager/source/table_copies.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/base/error.h"
#include "libpager/plan/sources.h"

namespace libpager {

TableCopies::TableCopies(const Manifest& manifest, HostPool& pool) : pool_(pool) {
  for (TensorId id = 0; id < manifest.tensors().size(); ++id) {
    const Tensor& tensor = manifest.tensors()[id];
    if (manifest.weights()[tensor.weight].kind == WeightKind::kTable &&
        LiesReadableInPlace(tensor) && tensor.bytes > 0 && tensor.bytes <= pool.lockable())
      tables_[id].bytes = tensor.bytes;
  }
}

TableCopies::~TableCopies() {
  for (const auto& [id, table] : tables_) Drop(id);
}

Bytes TableCopies::bytes() const {
  Bytes bytes = 0;
  for (const auto& [id, table] : tables_) bytes += table.bytes;
  return bytes;
}

bool TableCopies::MayHold(TensorId tensor) const {
  const auto found = tables_.find(tensor);
  return found != tables_.end() && !found->second.is_refused;
}

bool TableCopies::Holds(TensorId tensor) const {
  const auto found = tables_.find(tensor);
  return found != tables_.end() && found->second.address != 0;
}

std::optional<Address> TableCopies::AddressOf(TensorId tensor,
                                              absl::FunctionRef<void(HostSpan)> fill) {
  const Lock lock(making_);
  Table& table = tables_.at(tensor);
  try {
    if (table.address == 0 && !table.is_refused) Make(table, fill);
  } catch (const Error& error) {
    table.copy.reset();
    if (error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;
  }
  table.is_refused = table.address == 0;
  return table.is_refused ? std::nullopt : std::optional<Address>(table.address);
}

void TableCopies::Make(Table& table, absl::FunctionRef<void(HostSpan)> fill) {
  const Bytes bytes = table.bytes;
  PinningBudget& pinning = pool_.registrar().budget();
  if (!pinning.Take(bytes)) return;
  absl::Cleanup unpin = [&] { pinning.GiveBack(bytes); };
  if (!pool_.ledger()->Take(bytes)) return;
  absl::Cleanup uncharge = [&] { pool_.ledger()->GiveBack(bytes); };
  std::byte* const data = table.copy.emplace(pool_.link(), bytes).data();
  fill({data, bytes});
  table.address = pool_.link().device().AddressOfPinned(data);
  charged_ += bytes;
  std::move(unpin).Cancel();
  std::move(uncharge).Cancel();
}

void TableCopies::AddWriteBack(const Segment& segment, Address from,
                               std::vector<Copy>& copies) const {
  if (!Holds(segment.tensor)) return;
  copies.push_back(
      {from, tables_.at(segment.tensor).copy->data() + segment.tensor_offset, segment.bytes});
}

void TableCopies::Drop(TensorId tensor) {
  if (!Holds(tensor)) return;
  Table& table = tables_.at(tensor);
  const Bytes bytes = table.bytes;
  table.address = 0;
  table.copy.reset();
  charged_ -= bytes;
  pool_.registrar().budget().GiveBack(bytes);
  pool_.link().slow_calls().Post([ledger = pool_.ledger(), bytes] { ledger->GiveBack(bytes); });
}

}  // namespace libpager
