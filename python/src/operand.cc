#include "python/src/operand.h"

#include <utility>

namespace libpager::python {

Operand::Operand(nb::handle_t<Vbar> vbar, uint32_t tensor, uint32_t weight, nb::object make,
                 Extent extent, bool routed, nb::set readers)
    : vbar_(nb::cast<Vbar*>(vbar)),
      pieces_(vbar_->PiecesOf(tensor)),
      weight_(weight),
      routed_(routed),
      extent_(std::move(extent)),
      vbar_object_(nb::borrow(vbar)),
      make_(std::move(make)),
      readers_(std::move(readers)) {}

// An operator's hash is computed in Python.
bool Operand::IsOnlyReadBy(nb::handle function) {
  if (!function.is(last_reader_) && !readers_.contains(function)) return false;
  last_reader_ = nb::borrow(function);
  return true;
}

nb::object Operand::Resolve(const pager_lease* lease, uint64_t offset, Guise guise) {
  void* address = nullptr;
  const auto [piece, start] = pieces_.At(offset);
  Check(pager_lease_address(lease, piece, &address));
  address = static_cast<std::byte*>(address) - start;
  for (const Resolved& known : resolved_) {
    if (known.address == address && known.guise == guise) return known.tensor;
  }
  nb::object tensor =
      make_(reinterpret_cast<uintptr_t>(address), guise.requires_grad, guise.as_view);
  // Freeing a tensor can let another thread run, so the oldest goes after the cache is whole again.
  Resolved entry{address, guise, tensor};
  for (Resolved& slot : resolved_) std::swap(slot, entry);
  return tensor;
}

}  // namespace libpager::python
