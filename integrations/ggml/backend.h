#pragma once

#include "integrations/ggml/device.h"

namespace libpager::ggml {

// A stock back end of the device, but for how it computes a graph.
ggml_backend_t MakeBackend(Device& device, const char* options);

// Those of the CPU's optional functions that set something of a back end. Null for any other name.
void* FindSetter(const char* name);

}  // namespace libpager::ggml
