// The decoder of packed pages on a GPU.
#include "libpager/device/builtins.cu"
#include "libpager/device/unpack.h"

namespace {

// All of a thread's loads are under way before it waits for the first.
template <unsigned kMostVectors>
PAGER_ANY_DEVICE void CopyToShared(void* to, unsigned long long from, unsigned bytes) {
  using libpager::Vector;
  constexpr unsigned kTurns = kMostVectors / libpager::kTileLanes;
  const unsigned last = bytes / sizeof(Vector) - 1;
  const auto index = [&](unsigned turn) { return turn * libpager::kTileLanes + Thread(); };
  Vector loaded[kTurns];
  PAGER_UNROLL
  for (unsigned turn = 0; turn < kTurns; ++turn) {
    loaded[turn] = reinterpret_cast<const PAGER_DEVICE_MEMORY Vector*>(
        from)[index(turn) < last ? index(turn) : last];
  }
  PAGER_UNROLL
  for (unsigned turn = 0; turn < kTurns; ++turn)
    static_cast<Vector*>(to)[index(turn)] = loaded[turn];
}

}  // namespace

// Lanes read their codes at scattered places, which only shared memory serves quickly.
extern "C" __attribute__((global, launch_bounds(libpager::kTileLanes))) void pager_unpack(
    libpager::UnpackJob job) {
  using namespace libpager;
  __attribute__((shared)) TileCopy tile;
  __attribute__((shared)) CodeTable table;
  const TileEntry entry = reinterpret_cast<const TileEntry*>(job.packed)[Block()];
  if (entry.width != 0) {
    CopyToShared<sizeof table / sizeof(Vector)>(&table, job.packed + entry.table, sizeof table);
    CopyToShared<kTileVectors>(&tile, job.packed + entry.stored, entry.stored_bytes);
  }
  AwaitBlock();
  UnpackLane(job, entry, tile, table, Thread());
}
