#pragma once

#include "python/src/status.h"

namespace libpager::python {

// Makes two ways to run a function of `consumers` directly on the pinned memory, wherever nothing
// can keep a reference to that. The first is a __torch_function__, which leaves every other call to
// __torch_dispatch__. The second takes the paged type, a consumer that is no lookup, and its
// positional arguments, and otherwise simply calls it.
//
// `consumers` maps each function to None or, for an embedding lookup, to the position of its table.
// Now and then, `observe` gets the function, one of its paged arguments, and its result. `torch` is
// the module: PyTorch is reached through Python alone, so one build fits every version.
nb::tuple MakeFastPath(nb::handle torch, nb::dict consumers, nb::callable observe);

}  // namespace libpager::python
