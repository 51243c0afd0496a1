// What differs between the vendors, through clang's builtins, so that no toolkit is needed.
#pragma once

#include "libpager/device/any_device.h"

#ifdef __HIP__
PAGER_ANY_DEVICE unsigned Thread() { return __builtin_amdgcn_workitem_id_x(); }
PAGER_ANY_DEVICE unsigned Block() { return __builtin_amdgcn_workgroup_id_x(); }

// The counter runs at 100 MHz on most cards. Where it is slower, delays are longer than asked.
PAGER_ANY_DEVICE unsigned long long Nanoseconds() { return __builtin_readsteadycounter() * 10; }

PAGER_ANY_DEVICE void AwaitBlock() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
PAGER_ANY_DEVICE unsigned Thread() { return __nvvm_read_ptx_sreg_tid_x(); }
PAGER_ANY_DEVICE unsigned Block() { return __nvvm_read_ptx_sreg_ctaid_x(); }

PAGER_ANY_DEVICE unsigned long long Nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

PAGER_ANY_DEVICE void AwaitBlock() { __syncthreads(); }
#endif

PAGER_ANY_DEVICE unsigned FetchAdd(unsigned& sum, unsigned more) {
  return __atomic_fetch_add(&sum, more, __ATOMIC_RELAXED);
}
