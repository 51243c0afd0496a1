#pragma once

#include "tests/sim/export.h"

// Gives back the contexts that the library holds, as if the process had ended.
extern "C" PAGER_SIM_EXPORT void PagerTestShutDownHip();
