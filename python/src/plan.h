#pragma once

#include "python/src/status.h"

namespace libpager::python {

// Adds the planner's functions to libpager._core.
void DefinePlanner(nb::module_& module);

}  // namespace libpager::python
