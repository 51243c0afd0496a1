// The codec of packed pages on a GPU.
#include "libpager/device/builtins.cu"
#include "libpager/device/pack.h"

namespace {

// All of a thread's loads are under way before it waits for the first.
template <unsigned kMostVectors>
PAGER_ANY_DEVICE void CopyToShared(void* to, unsigned long long from, unsigned bytes) {
  using libpager::Vector;
  static_assert((kMostVectors & (kMostVectors - 1)) == 0, "an index below 0 must wrap around");
  constexpr unsigned kTurns = kMostVectors / libpager::kTileLanes;
  const unsigned last = bytes / sizeof(Vector) - 1;
  const unsigned skew = from % libpager::kLinkLineBytes / sizeof(Vector);
  const auto index = [&](unsigned turn) {
    return (turn * libpager::kTileLanes + Thread() - skew) % kMostVectors;
  };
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

// Lanes read their codes at scattered places, which only shared memory serves quickly. `last` is
// the entry of the page's tile that was loaded before, if any.
PAGER_ANY_DEVICE libpager::TileEntry LoadTile(const libpager::CodecJob& job, unsigned index,
                                              libpager::TileCopy& tile, libpager::CodeTable& table,
                                              libpager::TileEntry last = {}) {
  using namespace libpager;
  const TileEntry entry = reinterpret_cast<const TileEntry*>(job.packed)[index];
  if (entry.width != 0) {
    if (last.width == 0 || last.table != entry.table)
      CopyToShared<sizeof table / sizeof(Vector)>(&table, job.packed + entry.table, sizeof table);
    CopyToShared<kTileVectors>(&tile, job.packed + entry.stored, entry.stored_bytes);
  }
  AwaitBlock();
  return entry;
}

PAGER_ANY_DEVICE libpager::PackTally& TallyOf(const libpager::CodecJob& job) {
  return reinterpret_cast<libpager::PackTally*>(job.packed)[job.tiles];
}

}  // namespace

#define PAGER_CODEC_KERNEL extern "C" __attribute__((global, launch_bounds(libpager::kTileLanes)))

PAGER_CODEC_KERNEL void pager_unpack(libpager::CodecJob job) {
  using namespace libpager;
  __attribute__((shared)) TileCopy tile;
  __attribute__((shared)) CodeTable table;
  const TileEntry entry = LoadTile(job, Block(), tile, table);
  UnpackLane(job, entry, tile, table, Thread());
}

PAGER_CODEC_KERNEL void pager_verify(libpager::CodecJob job) {
  using namespace libpager;
  __attribute__((shared)) TileCopy tile;
  __attribute__((shared)) CodeTable table;
  __attribute__((shared)) unsigned right_lanes;
  if (Thread() == 0) right_lanes = 0;
  const TileEntry entry = LoadTile(job, Block(), tile, table);
  if (VerifyLane(job, entry, tile, table, Thread())) FetchAdd(right_lanes, 1);
  AwaitBlock();
  if (Thread() == 0 && right_lanes == kTileLanes) FetchAdd(TallyOf(job).verified, 1);
}

// The runs are in the host's memory. A few bytes are far commoner than the rest, so each lane of a
// warp counts in a bank of its own.
PAGER_CODEC_KERNEL void pager_count(libpager::CodecJob job) {
  using namespace libpager;
  constexpr unsigned kBanks = 32;
  constexpr unsigned kLoads = 4;  // That a thread has under way.
  __attribute__((shared)) unsigned counts[kByteValues * kBanks];
  CountedRun& run = reinterpret_cast<CountedRun*>(job.packed)[Block()];
  const unsigned long long start = job.page + run.offset;
  const unsigned vectors = run.tiles * kTileVectors;
  const unsigned width = run.width;
  for (unsigned at = Thread(); at < kByteValues * kBanks; at += kTileLanes) counts[at] = 0;
  AwaitBlock();
  for (unsigned first = Thread(); first < vectors; first += kLoads * kTileLanes) {
    Vector loaded[kLoads];
    PAGER_UNROLL
    for (unsigned i = 0; i < kLoads; ++i) loaded[i] = LoadVector(start, first + i * kTileLanes);
    PAGER_UNROLL
    for (const Vector vector : loaded) {
      ForCodedBytes(vector, width,
                    [&](unsigned byte) { FetchAdd(counts[byte * kBanks + Thread() % kBanks], 1); });
    }
  }
  AwaitBlock();
  for (unsigned byte = Thread(); byte < kByteValues; byte += kTileLanes) {
    unsigned sum = 0;
    for (unsigned bank = 0; bank < kBanks; ++bank)
      sum += counts[byte * kBanks + (bank + byte) % kBanks];
    run.counts[byte] = sum;
  }
}

PAGER_CODEC_KERNEL void pager_pack(libpager::CodecJob job) {
  using namespace libpager;
  __attribute__((shared)) CodeWords words;
  __attribute__((shared)) unsigned lane_bytes[kTileLanes];
  __attribute__((shared)) unsigned place;
  TileEntry& listed = reinterpret_cast<TileEntry*>(job.packed)[Block()];
  TileEntry entry = listed;
  unsigned start = 0;
  if (entry.width != 0) {
    for (unsigned byte = Thread(); byte < kByteValues; byte += kTileLanes) words.of[byte] = 0;
    AwaitBlock();
    ReadCodeWords(job, entry, Thread(), words);
    AwaitBlock();
    lane_bytes[Thread()] = MeasureLane(job, entry, words, Thread());
    AwaitBlock();
    unsigned end = CodesStart(entry.width);
    for (unsigned lane = 0; lane < kTileLanes; end += lane_bytes[lane++]) {
      if (lane == Thread()) start = end;
    }
    SizeTile(entry, end);
  }
  if (Thread() == 0) place = FetchAdd(TallyOf(job).end, entry.stored_bytes);
  AwaitBlock();
  PlaceTile(job, entry, place);
  if (Thread() == 0) listed = entry;
  PackLane(job, entry, words, Thread(), start);
}
