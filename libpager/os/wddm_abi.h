// The part of the ABI of Windows' display kernel that we use, as d3dkmthk.h documents it. MinGW has
// no such header, and the simulated GPU speaks it on every system.
#pragma once

#include <cstdint>

namespace libpager::wddm {

using Status = int32_t;  // An NTSTATUS: failures are negative.
using AdapterHandle = uint32_t;

// The name by which the system knows an adapter until it restarts.
struct Luid {
  uint32_t low = 0;
  int32_t high = 0;

  bool operator==(const Luid&) const = default;
};

enum class Segment : int32_t {
  kLocal,     // The card's own memory.
  kNonLocal,  // RAM that is pinned for it.
};

struct OpenRequest {  // D3DKMT_OPENADAPTERFROMLUID
  Luid luid;
  AdapterHandle adapter;
};

struct MemoryQuery {  // D3DKMT_QUERYVIDEOMEMORYINFO
  void* process;      // Null for the caller's.
  AdapterHandle adapter;
  Segment segment;
  uint64_t budget;
  uint64_t usage;
  uint64_t reservation;
  uint64_t reservable;
  uint32_t physical_adapter;
};

struct InfoQuery {  // D3DKMT_QUERYADAPTERINFO
  AdapterHandle adapter;
  int32_t kind;
  void* answer;
  uint32_t answer_bytes;
};

struct SegmentSizes {  // D3DKMT_SEGMENTSIZEINFO
  uint64_t dedicated_video;
  uint64_t dedicated_system;
  uint64_t shared_system;
};

static_assert(sizeof(OpenRequest) == 12 && sizeof(MemoryQuery) == 56 && sizeof(InfoQuery) == 24);

inline constexpr int32_t kSegmentSizesInfo = 3;     // KMTQAITYPE_GETSEGMENTSIZE
inline constexpr int32_t kSchedulingInfo = 70;      // KMTQAITYPE_WDDM_2_7_CAPS
inline constexpr uint32_t kHardwareScheduling = 2;  // Its bit HwSchEnabled.

// X(name, parameter). All return Status.
#define PAGER_WDDM_CALLS(X)                   \
  X(D3DKMTOpenAdapterFromLuid, OpenRequest*)  \
  X(D3DKMTQueryVideoMemoryInfo, MemoryQuery*) \
  X(D3DKMTQueryAdapterInfo, InfoQuery*)       \
  X(D3DKMTCloseAdapter, AdapterHandle*)

}  // namespace libpager::wddm
