#pragma once

#include "libpager/device/expert_slots.h"
#include "tests/sim/state.h"

namespace libpager::sim {

// Queues one of the expert cache's kernels.
Result LaunchExperts(Driver& driver, StreamState& stream, ExpertKernel kernel,
                     const ExpertJob& job);

}  // namespace libpager::sim
