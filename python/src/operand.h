#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "python/src/pager.h"

namespace libpager::python {

// What kind of tensor is wanted over an address.
struct Guise {
  bool requires_grad = false;
  bool as_view = true;

  bool operator==(const Guise&) const = default;
};

// What stands behind one paged tensor: which tensor of which vbar, and how its bytes are viewed.
// The GIL guards it.
class Operand {
 public:
  // `make(address, requires_grad, as_view)` makes the framework's tensor over an address, and
  // `extent` is the bytes that it spans. Of a `routed` tensor only those are pinned. `readers`
  // comes to hold the custom operators that are known only to read it.
  Operand(nb::handle_t<Vbar> vbar, uint32_t tensor, uint32_t weight, nb::object make, Extent extent,
          bool routed, nb::set readers);

  bool IsOnlyReadBy(nb::handle function);

  // The operand of the view that was last made of this one, and how.
  struct LastView {
    nb::object function;
    nb::object arguments;
    nb::object operand;  // A weak reference, since it may be this one.
    uint64_t version = 0;
  };
  LastView& last_view() { return last_view_; }

  // The framework's tensor over the lease's address. It must not be read after the lease ends.
  // The lease holds the byte at `offset`.
  nb::object Resolve(const pager_lease* lease, uint64_t offset, Guise guise);

  // Whether this use is one of the few whose shapes are worth a look.
  bool CountUse() { return uses_++ % kUsesPerLook == 0; }

  Vbar& vbar() const { return *vbar_; }
  const Extent& extent() const { return extent_; }
  bool routed() const { return routed_; }
  const Pieces& pieces() const { return pieces_; }
  uint32_t weight() const { return weight_; }

 private:
  static constexpr uint32_t kUsesPerLook = 32;

  struct Resolved {
    void* address = nullptr;
    Guise guise;
    nb::object tensor;
  };

  // What every use reads comes first, to share cache lines.
  Vbar* vbar_;
  Pieces pieces_;
  uint32_t weight_;
  uint32_t uses_ = 0;
  bool routed_;
  Extent extent_;
  // The latest first. A tied table has two addresses: one for its rows, one for all of it.
  std::array<Resolved, 2> resolved_;
  nb::object last_reader_;
  LastView last_view_;
  nb::object vbar_object_;
  nb::object make_;
  nb::set readers_;
};

}  // namespace libpager::python
