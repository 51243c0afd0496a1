#pragma once

#include "libpager/device/expert_slots.h"
#include "libpager/experts/expert_map.h"
#include "libpager/paging/vbar.h"

namespace libpager {

// Does the kernels' work from the host, for a layer that they cannot serve. It waits for the ids,
// pins each expert by range, and copies it into the stack, or the slots from 1 on. The vbar's pages
// are the cache.
class RangeFetcher {
 public:
  RangeFetcher(Vbar& vbar, const ExpertMap& map) : vbar_(vbar), map_(map) {}

  // Under the bank's lease. Returns whether every id was in range.
  bool Fetch(const ExpertJob& job, Stream stream);

 private:
  struct Move {
    pager_range from;
    Address to;
  };

  void ReadIds(const ExpertJob& job, Stream stream);
  void AddMoves(const ExpertJob& job, uint64_t expert, uint64_t slot,
                std::vector<Move>& moves) const;
  void Copy(std::span<const Move> moves, Stream stream);

  Vbar& vbar_;
  const ExpertMap& map_;
  std::optional<PinnedBuffer> numbers_;  // The ids, and then their slots.
  Bytes capacity_ = 0;
  FencePtr uploaded_;  // The last of those.
};

}  // namespace libpager
