#pragma once

#include "libpager/base/log.h"

namespace libpager {

// Names each PAGER_ variable that is set and that nothing reads, once in a process.
void WarnOfUnknownVariables(Log& log);

}  // namespace libpager
