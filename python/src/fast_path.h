#pragma once

#include "python/src/status.h"

namespace libpager::python {

// Makes the __torch_function__ of paged tensors, to be wrapped in a classmethod. It runs a function
// of `consumers` directly on the pinned memory wherever nothing can keep a reference to that, and
// leaves every other call to __torch_dispatch__.
//
// `consumers` maps each function to None or, for an embedding lookup, to the position of its table.
// `torch` is the module: PyTorch is reached through Python alone, so one build fits every version.
// Now and then, `observe` gets the function, one of its paged arguments, and its result.
nb::object MakeTorchFunction(nb::handle torch, nb::dict consumers, nb::callable observe);

}  // namespace libpager::python
