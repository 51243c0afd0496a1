#include "libpager/source/table_copies.h"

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
  if (table.address == 0 && !table.is_refused) Make(table, fill);
  table.is_refused = table.address == 0;
  return table.is_refused ? std::nullopt : std::optional<Address>(table.address);
}

void TableCopies::Make(Table& table, absl::FunctionRef<void(HostSpan)> fill) {
  std::unique_ptr<PinnedCopy> copy = PinnedCopy::TryMake(pool_, table.bytes);
  if (copy == nullptr) return;
  fill(copy->span());
  table.copy = std::move(copy);
  table.address = table.copy->address();
  charged_ += table.bytes;
}

void TableCopies::AddWriteBack(const Segment& segment, Address from,
                               std::vector<Copy>& copies) const {
  if (!Holds(segment.tensor)) return;
  copies.push_back({from, tables_.at(segment.tensor).copy->span().data() + segment.tensor_offset,
                    segment.bytes});
}

void TableCopies::Drop(TensorId tensor) {
  if (!Holds(tensor)) return;
  Table& table = tables_.at(tensor);
  table.address = 0;
  table.copy.reset();
  charged_ -= table.bytes;
}

}  // namespace libpager
