#pragma once

#include <cstddef>

#include "libpager/base/units.h"

namespace libpager {

// What a model file may ask of the readers. Each is well above what published models have, and is
// checked before the memory that it guards is allocated. docs/reference/formats.md lists them for
// users.
inline constexpr Bytes kMaxHeaderBytes = 100'000'000;  // Also of an index.
inline constexpr Bytes kMaxConfigBytes = 16'000'000;
inline constexpr Bytes kMaxFileBytes = Bytes{1} << 46;
inline constexpr size_t kMaxTensors = 1'000'000;
inline constexpr size_t kMaxKeys = 1'000'000;
inline constexpr size_t kMaxNesting = 32;
inline constexpr size_t kMaxRank = 16;
inline constexpr size_t kMaxNameBytes = 1024;

}  // namespace libpager
