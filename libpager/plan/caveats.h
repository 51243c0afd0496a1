#pragma once

#include "libpager/plan/rehearsal.h"

namespace libpager {

// Lists what the finished `forecast` took for granted, and what it could not estimate.
void AddCaveats(const Rehearsal& rehearsal, Forecast& forecast);

}  // namespace libpager
