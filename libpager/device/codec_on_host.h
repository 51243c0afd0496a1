#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "libpager/device/pack.h"

namespace libpager {

// What the codec's kernels do, on this thread. The job's addresses are the process's.
class CodecOnHost {
 public:
  explicit CodecOnHost(const CodecJob& job) : job_(job) {}

  void Run(Codec kernel) {
    for (size_t index = 0; index < job_.tiles; ++index) {
      if (kernel == Codec::kUnpack) Unpack(At<TileEntry>(index));
      if (kernel == Codec::kCount) Count(At<CountedRun>(index));
      // A GPU's blocks take their places in any order.
      if (kernel == Codec::kPack) Pack(At<TileEntry>(job_.tiles - 1 - index));
      if (kernel == Codec::kVerify) Verify(At<TileEntry>(index));
    }
  }

  // Only those tiles.
  void Unpack(size_t first, size_t end) {
    for (size_t index = first; index < end; ++index) Unpack(At<TileEntry>(index));
  }

 private:
  template <typename Entry>
  Entry& At(size_t index) const {
    return reinterpret_cast<Entry*>(job_.packed)[index];
  }

  void Load(const TileEntry& entry) {
    if (entry.width == 0) return;
    std::memcpy(&table_, &At<char>(entry.table), sizeof table_);
    std::memcpy(tile_.get(), &At<char>(entry.stored), entry.stored_bytes);
  }

  void Unpack(const TileEntry& entry) {
    Load(entry);
    for (unsigned lane = 0; lane < kTileLanes; ++lane)
      UnpackLane(job_, entry, *tile_, table_, lane);
  }

  void Count(CountedRun& run) const {
    std::ranges::fill(run.counts, 0);
    for (unsigned index = 0; index < run.tiles * kTileVectors; ++index) {
      ForCodedBytes(LoadVector(job_.page + run.offset, index), run.width,
                    [&](unsigned byte) { ++run.counts[byte]; });
    }
  }

  void Pack(TileEntry& entry) const {
    CodeWords words{};
    std::array<unsigned, kTileLanes + 1> starts{};
    if (entry.width != 0) {
      for (unsigned lane = 0; lane < kTileLanes; ++lane) ReadCodeWords(job_, entry, lane, words);
      starts[0] = CodesStart(entry.width);
      for (unsigned lane = 0; lane < kTileLanes; ++lane)
        starts[lane + 1] = starts[lane] + MeasureLane(job_, entry, words, lane);
      SizeTile(entry, starts.back());
    }
    PackTally& tally = At<PackTally>(job_.tiles);
    tally.end += entry.stored_bytes;
    PlaceTile(job_, entry, tally.end - entry.stored_bytes);
    for (unsigned lane = 0; lane < kTileLanes; ++lane)
      PackLane(job_, entry, words, lane, starts[lane]);
  }

  void Verify(const TileEntry& entry) {
    Load(entry);
    for (unsigned lane = 0; lane < kTileLanes; ++lane) {
      if (!VerifyLane(job_, entry, *tile_, table_, lane)) return;
    }
    ++At<PackTally>(job_.tiles).verified;
  }

  const CodecJob job_;
  const std::unique_ptr<TileCopy> tile_ = std::make_unique<TileCopy>();
  CodeTable table_{};
};

}  // namespace libpager
