// Calls that only the shim's tests need. They check their arguments and do little else, and are
// neither counted nor made to fail under their own names.
#pragma once

#include <array>

#include "tests/sim/driver.h"

// X(name, version, parameters, suffix of its symbol), with a call's newest form first.
#define PAGER_SIM_RECENT_CALLS(X)                                                               \
  X(cuGreenCtxCreate, 12040, (void**, void*, int, unsigned), )                                  \
  X(cuGreenCtxDestroy, 12040, (void*), )                                                        \
  X(cuCtxFromGreenCtx, 12040, (Context*, void*), )                                              \
  X(cuGraphAddNode, 12030, (void**, void*, const void*, const void*, size_t, int*), _v2)        \
  X(cuGraphAddNode, 12020, (void**, void*, const void*, size_t, int*), )                        \
  X(cuMemMapArrayAsync, 11010, (ArrayMapping*, unsigned, StreamHandle), )                       \
  X(cuStreamBeginCaptureToCig, 13010, (StreamHandle, void*), )                                  \
  X(cuStreamEndCaptureToCig, 13010, (StreamHandle), )                                           \
  X(cuStreamBeginRecaptureToGraph, 13030, (StreamHandle, int, void*, void*, void*), )           \
  X(cuMulticastBindMem, 13010, (uint64_t, int, size_t, MemoryHandle, size_t, size_t, uint64_t), \
    _v2)                                                                                        \
  X(cuMulticastBindAddr, 13010, (uint64_t, int, size_t, Pointer, size_t, uint64_t), _v2)        \
  X(cuLogicalEndpointBindMem, 13030,                                                            \
    (unsigned, int, size_t, MemoryHandle, size_t, size_t, uint64_t), )                          \
  X(cuLogicalEndpointBindAddr, kFutureVersion, (), _v9)                                         \
  X(cuLogicalEndpointBindAddr, 13030, (unsigned, int, size_t, Pointer, size_t, uint64_t), )     \
  X(cuOfTheFuture, kFutureVersion, (void (*)(void*), void*, double, Wide, float, uint64_t*), )

namespace libpager::sim {

// No driver has this version. Its cuOfTheFuture calls its first argument with the second, and gives
// the sum of the numbers that follow.
inline constexpr int kFutureVersion = 99000;
using Wide = std::array<uint64_t, 20>;

struct ArrayMapping {
  unsigned char place[64];
  MemoryHandle handle;
  unsigned char rest[24];
};

extern "C" {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PAGER_SIM_DECLARE(name, version, parameters, suffix) \
  PAGER_SIM_EXPORT Result name##suffix parameters;
PAGER_SIM_RECENT_CALLS(PAGER_SIM_DECLARE)
#undef PAGER_SIM_DECLARE
}

}  // namespace libpager::sim
