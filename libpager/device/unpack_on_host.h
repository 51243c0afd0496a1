#pragma once

#include <cstring>
#include <memory>

#include "libpager/device/unpack.h"

namespace libpager {

// What the kernel `pager_unpack` does, on this thread. The job's addresses are the process's.
inline void UnpackOnHost(const UnpackJob& job) {
  const auto* packed = reinterpret_cast<const char*>(job.packed);
  const auto tile = std::make_unique<TileCopy>();
  CodeTable table{};
  for (size_t index = 0; index < job.tiles; ++index) {
    TileEntry entry;
    std::memcpy(&entry, packed + index * sizeof entry, sizeof entry);
    if (entry.width != 0) {
      std::memcpy(&table, packed + entry.table, sizeof table);
      std::memcpy(tile.get(), packed + entry.stored, entry.stored_bytes);
    }
    for (unsigned lane = 0; lane < kTileLanes; ++lane) UnpackLane(job, entry, *tile, table, lane);
  }
}

}  // namespace libpager
