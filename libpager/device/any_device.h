// For code that is compiled both for the CPU and for GPUs, where nothing can be included.
#pragma once

#if defined(__CUDA__) || defined(__HIP__)
#define PAGER_ANY_DEVICE __attribute__((device, always_inline))
#define PAGER_DEVICE_MEMORY __attribute__((address_space(1)))
#define PAGER_UNROLL _Pragma("unroll")
#else
#define PAGER_ANY_DEVICE
#define PAGER_DEVICE_MEMORY
#define PAGER_UNROLL _Pragma("GCC unroll 16")
#endif
