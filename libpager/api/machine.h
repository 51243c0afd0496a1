// Completes what a user said about a machine from the one that we run on.
#pragma once

#include "libpager/os/host_memory.h"
#include "libpager/plan/scenario.h"

namespace libpager {

// Sets the kind of device from `device` ("auto", "host", "cuda" or "cuda:N"), and reads the RAM if
// `ram` is empty and the device's free memory if `machine.memory` is. A device is opened only to
// read its memory, or to see what "auto" means for a budget.
Machine CompleteMachine(Machine machine, const std::string& device, std::optional<Bytes> ram);
Machine CompleteMachine(Machine machine, const std::string& device, const HostMemory& host);

}  // namespace libpager
