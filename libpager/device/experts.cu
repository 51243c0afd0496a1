// The expert cache on a GPU.
#include "libpager/device/builtins.cu"
#include "libpager/device/expert_slots.h"

namespace {

struct BlockThreads {
  template <typename Work>
  PAGER_ANY_DEVICE static void Each(Work work) {
    AwaitBlock();
    work(Thread());
    AwaitBlock();
  }
  PAGER_ANY_DEVICE static unsigned Add(unsigned& sum, unsigned more) { return FetchAdd(sum, more); }
  PAGER_ANY_DEVICE static void Lower(unsigned long long& least, unsigned long long value) {
    __atomic_fetch_min(&least, value, __ATOMIC_RELAXED);
  }
  PAGER_ANY_DEVICE static unsigned long long Peek(const volatile unsigned long long& word) {
    return word;
  }
  PAGER_ANY_DEVICE static void Publish(volatile unsigned long long& word,
                                       unsigned long long value) {
    word = value;
  }
};

// An index that is not constant would have each thread copy the whole argument.
PAGER_ANY_DEVICE void ShareParts(const libpager::ExpertJob& job, libpager::ExpertPart* parts) {
  PAGER_UNROLL
  for (unsigned part = 0; part < libpager::kMostExpertParts; ++part) {
    if (Thread() == 0) parts[part] = job.parts[part];
  }
  AwaitBlock();
}

}  // namespace

extern "C" __attribute__((global, launch_bounds(libpager::kResolveThreads))) void
pager_resolve_experts(libpager::ExpertJob job) {
  __attribute__((shared)) libpager::ResolveScratch shared;
  libpager::ExpertResolver<BlockThreads>(job, shared).Run();
}

PAGER_CODEC_KERNEL void pager_fetch_experts(libpager::ExpertJob job) {
  using namespace libpager;
  if (ExpertTables(job).state.to_fetch.count == 0) return;
  __attribute__((shared)) ExpertPart parts[kMostExpertParts];
  __attribute__((shared)) TileCopy tile;
  __attribute__((shared)) CodeTable table;
  ShareParts(job, parts);
  ForEachRun<ExpertKernel::kFetch>(job, parts, Block(), [&](const ExpertRun& run) {
    if ((run.from & kPackedSource) == 0) return CopyLane(run, Thread());
    const CodecJob packed{.packed = run.from & ~kPackedSource, .page = run.to};
    TileEntry entry{};
    for (unsigned index = run.first_tile; index < run.end_tile; ++index) {
      entry = LoadTile(packed, index, tile, table, entry);
      UnpackLane(packed, entry, tile, table, Thread());
      AwaitBlock();
    }
  });
}

PAGER_CODEC_KERNEL void pager_place_experts(libpager::ExpertJob job) {
  using namespace libpager;
  __attribute__((shared)) ExpertPart parts[kMostExpertParts];
  ShareParts(job, parts);
  ForEachRun<ExpertKernel::kPlace>(job, parts, Block(),
                                   [](const ExpertRun& run) { CopyLane(run, Thread()); });
}
