#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "libpager/device/device.h"
#include "libpager/device/fingerprint.h"
#include "libpager/preload/runtime.h"

namespace libpager::preload {

class Card;
class Pool;
struct Block;

// Those of one process can be compared. device/fingerprint.h bounds the chance of a false match.
using Fingerprint = std::array<Residue, kFingerprintPoints>;

// Host memory that a device can map.
struct HostCopy {
  MemoryHandle memory = 0;
  Address shadow = 0;  // Where the shim reaches it, whatever the program's address shows.
  bool is_at_shadow = false;
};

// The unit that moves. The program's address shows its frame if it has one, or else its host copy.
struct Slice {
  // What tends to lose the least in host memory comes first.
  enum class Kind { kWeight, kUnknown, kRewritten };

  bool is_spilled() const { return !frame; }

  MemoryHandle memory() const { return frame ? *frame : host->memory; }

  Kind kind() const {
    if (uploaded == 0) return Kind::kUnknown;
    return uploaded + overwritten <= bytes + bytes / 16 ? Kind::kWeight : Kind::kRewritten;
  }

  // Coarse, so that slices which are used alike tie, and `spread` decides among them.
  int warmth() const { return std::ilogb(1 + heat) / 2; }

  Block* block;
  Bytes offset;
  Bytes bytes;
  uint32_t spread;  // Any run of the lowest values is spread evenly through the program's memory.

  std::optional<MemoryHandle> frame;
  std::optional<HostCopy> host;
  std::optional<Fingerprint> arrived_as;  // The frame's, when it equalled the host copy.

  Bytes uploaded = 0;
  Bytes overwritten = 0;    // After an upload, by copies and fills. What kernels write is unknown.
  float heat = 0;           // How often it would lately have crossed the link.
  float graph_heat = 0;     // What a graph's launch adds to that.
  uint64_t last_noted = 0;  // Its place in the learner's history, from 1.
};

// One allocation of the program, or one of its handles of virtual memory.
struct Block {
  enum class Kind {
    kNative,  // The driver's own, and only counted.
    kGraph,   // Likewise, but the driver keeps its memory for later launches.
    kPinned,  // Host memory, where there is no way to move it later.
    kSliced,
  };
  struct Mapping {
    Address address;
    bool is_writable = false;  // By the block's device.
    bool is_shared = false;    // With any other.
  };

  bool is_drivers() const { return kind == Kind::kNative || kind == Kind::kGraph; }

  // A move must renew every mapping and right, so it is kept to the usual case.
  bool can_move() const {
    return !is_fixed && mappings.size() == 1 && mappings[0].is_writable && !mappings[0].is_shared;
  }

  Card* card;
  Kind kind;
  Bytes bytes;
  std::vector<Mapping> mappings;
  std::vector<Slice> slices;
  AllocationProperties properties{};  // Of its frames.
  bool is_fixed = false;              // Something outside the shim holds its frame.

  // Of an allocation.
  Bytes asked_bytes = 0;
  // Nothing for a handle, and for CUDA's stream-ordered memory: those outlive every context.
  std::optional<Owner> owner;
  Pool* pool = nullptr;  // If stream-ordered allocations are cut from it.
  void* pinned = nullptr;

  // Of a handle. It lives while it has references or mappings.
  std::optional<MemoryHandle> handle;
  int references = 0;
};

inline Address HomeOf(const Slice& slice) {
  return slice.block->mappings[0].address + slice.offset;
}

}  // namespace libpager::preload
