#pragma once

#include <array>
#include <cstdint>

#include "python/src/pager.h"

namespace libpager::python {

// What stands behind one paged tensor: which tensor of which vbar, and how its bytes are viewed.
// The GIL guards it.
class Operand {
 public:
  // `layout.at(address, requires_grad)` makes the framework's tensor over an address.
  Operand(nb::handle_t<Vbar> vbar, uint32_t tensor, uint32_t weight, nb::object layout);

  // Another view of the same bytes.
  Operand WithLayout(nb::object layout) const;

  // The framework's tensor over the lease's address. It must not be read after the lease ends.
  nb::object Resolve(const pager_lease* lease, bool requires_grad);

  Vbar& vbar() const { return *vbar_; }
  nb::object vbar_object() const { return vbar_object_; }
  nb::object layout() const { return layout_; }
  uint32_t tensor() const { return tensor_; }
  uint32_t weight() const { return weight_; }

 private:
  struct Resolved {
    void* address = nullptr;
    bool requires_grad = false;
    nb::object tensor;
  };

  nb::object vbar_object_;
  Vbar* vbar_;
  uint32_t tensor_;
  uint32_t weight_;
  nb::object layout_;
  // The latest first. A tied table has two addresses: one for its rows, one for all of it.
  std::array<Resolved, 2> resolved_;
};

}  // namespace libpager::python
