// The tools' consumer on a GPU. tools/compile-kernels turns this into checksum.ptx, which the
// driver compiles for whatever card it has. It uses clang's builtins, so that no toolkit is needed.
#include "libpager/device/checksum.h"

using libpager::ChecksumJob;
using libpager::ChecksumTerm;
using libpager::ChecksumWord;

namespace {

PAGER_ANY_DEVICE ChecksumWord Nanoseconds() {
  ChecksumWord now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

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

extern "C" __attribute__((global, launch_bounds(1024, 2))) void pager_checksum(ChecksumJob job) {
  __attribute__((shared)) ChecksumWord partial_sums[1024];
  const unsigned thread = __nvvm_read_ptx_sreg_tid_x();
  const unsigned threads = __nvvm_read_ptx_sreg_ntid_x();
  const unsigned block = __nvvm_read_ptx_sreg_ctaid_x();
  const ChecksumWord stride = ChecksumWord{threads} * __nvvm_read_ptx_sreg_nctaid_x();
  const ChecksumWord start = Nanoseconds();
  if (thread == 0) StayUntil(start + job.delay_ns);
  __syncthreads();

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
    __syncthreads();
    if (thread < half) partial_sums[thread] += partial_sums[thread + half];
  }
  if (thread != 0) return;
  reinterpret_cast<ChecksumWord*>(job.sums)[block] = partial_sums[0];
  // One block alone stays, or the time would multiply on a card that runs the blocks in waves.
  if (block == 0) StayUntil(start + job.duration_ns);
}
