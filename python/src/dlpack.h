#pragma once

#include <cstdint>
#include <optional>

#include "python/src/status.h"

namespace libpager::python {

// A DLPack capsule of `size` bytes at `address`, which it does not own: on the CUDA device with the
// given index, or else on the host.
nb::object BytesCapsule(uintptr_t address, int64_t size, std::optional<int32_t> cuda_index);

}  // namespace libpager::python
