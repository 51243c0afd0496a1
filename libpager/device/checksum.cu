// The tools' consumer on a GPU.
#include "libpager/device/builtins.cu"
#include "libpager/device/checksum.h"

using libpager::ChecksumJob;
using libpager::ChecksumTerm;
using libpager::ChecksumWord;
using libpager::kChecksumThreads;

namespace {

PAGER_ANY_DEVICE void StayUntil(ChecksumWord time) {
  while (Nanoseconds() < time) {
  }
}

PAGER_ANY_DEVICE ChecksumWord GatherWord(const ChecksumJob& job, ChecksumWord index) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(job.address);
  ChecksumWord word = 0;
  for (ChecksumWord at = index * 8; at < index * 8 + 8 && at < job.bytes; ++at) {
    word |= ChecksumWord{bytes[at]} << (at % 8 * 8);
  }
  return word;
}

}  // namespace

// Turing runs 1024 threads at a time on a multiprocessor, so the bound names no number of blocks.
extern "C" __attribute__((global, launch_bounds(kChecksumThreads))) void pager_checksum(
    ChecksumJob job) {
  __attribute__((shared)) ChecksumWord partial_sums[kChecksumThreads];
  const unsigned thread = Thread();
  const unsigned threads = kChecksumThreads;
  const unsigned block = Block();
  const ChecksumWord stride = threads * job.blocks;
  const ChecksumWord start = Nanoseconds();
  if (thread == 0) StayUntil(start + job.delay_ns);
  AwaitBlock();

  const auto* words = reinterpret_cast<const ChecksumWord*>(job.address);
  const ChecksumWord whole_words = job.address % 8 == 0 ? job.bytes / 8 : 0;
  ChecksumWord sum = 0;
  ChecksumWord index = ChecksumWord{block} * threads + thread;
  for (; index + stride < whole_words; index += 2 * stride) {
    sum += ChecksumTerm(words[index], index) + ChecksumTerm(words[index + stride], index + stride);
  }
  for (; index * 8 < job.bytes; index += stride) {
    sum += ChecksumTerm(index < whole_words ? words[index] : GatherWord(job, index), index);
  }

  partial_sums[thread] = sum;
  for (unsigned half = threads / 2; half > 0; half /= 2) {
    AwaitBlock();
    if (thread < half) partial_sums[thread] += partial_sums[thread + half];
  }
  if (thread != 0) return;
  reinterpret_cast<ChecksumWord*>(job.sums)[block] = partial_sums[0];
  // One block alone stays, or the time would multiply on a card that runs the blocks in waves.
  if (block == 0) StayUntil(start + job.duration_ns);
}
