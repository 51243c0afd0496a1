#include "libpager/source/table_copies.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/os/parallel.h"
#include "libpager/plan/sources.h"
#include "libpager/transfer/recipe.h"

namespace libpager {

TableCopies::TableCopies(const Manifest& manifest, HostPool& pool)
    : manifest_(manifest), pool_(pool) {
  for (TensorId id = 0; id < manifest.tensors().size(); ++id) {
    const Tensor& tensor = manifest.tensors()[id];
    if (manifest.weights()[tensor.weight].kind == WeightKind::kTable &&
        LiesReadableInPlace(tensor) && tensor.bytes > 0 && tensor.bytes <= pool.lockable())
      tables_.try_emplace(id);
  }
}

TableCopies::~TableCopies() {
  pool_.registrar().budget().GiveBack(charged_);
  tables_.clear();
  pool_.link().slow_calls().Post(
      [ledger = pool_.ledger(), bytes = charged_.load()] { ledger->GiveBack(bytes); });
}

Bytes TableCopies::bytes() const {
  Bytes bytes = 0;
  for (const auto& [id, table] : tables_) bytes += manifest_.tensors()[id].bytes;
  return bytes;
}

bool TableCopies::MayHold(TensorId tensor) const {
  const auto found = tables_.find(tensor);
  return found != tables_.end() && !found->second.is_refused;
}

std::optional<Address> TableCopies::AddressOf(TensorId tensor) {
  const Lock lock(copying_);
  Table& table = tables_.at(tensor);
  try {
    if (table.address == 0 && !table.is_refused) Copy(manifest_.tensors()[tensor], table);
  } catch (const Error& error) {
    table.copy.reset();
    if (error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;
  }
  table.is_refused = table.address == 0;
  return table.is_refused ? std::nullopt : std::optional(table.address);
}

void TableCopies::Copy(const Tensor& tensor, Table& table) {
  constexpr Bytes kChunk = 16 * kMiB;
  PinningBudget& pinning = pool_.registrar().budget();
  if (!pinning.Take(tensor.bytes)) return;
  absl::Cleanup unpin = [&] { pinning.GiveBack(tensor.bytes); };
  if (!pool_.ledger()->Take(tensor.bytes)) return;
  absl::Cleanup uncharge = [&] { pool_.ledger()->GiveBack(tensor.bytes); };
  std::byte* const data = table.copy.emplace(pool_.link(), tensor.bytes).data();
  ParallelFor(DivideUp(tensor.bytes, kChunk), [&](size_t chunk) {
    const Bytes at = chunk * kChunk;
    ReadOrigin(tensor.origin, at, {data + at, std::min(kChunk, tensor.bytes - at)});
  });
  table.address = pool_.link().device().AddressOfPinned(data);
  charged_ += tensor.bytes;
  std::move(unpin).Cancel();
  std::move(uncharge).Cancel();
}

}  // namespace libpager
