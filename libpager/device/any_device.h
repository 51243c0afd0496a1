// For code that is compiled both for the CPU and for GPUs, where nothing can be included.
#pragma once

#if defined(__CUDA__) || defined(__HIP__)
#define PAGER_ANY_DEVICE __attribute__((device, always_inline))
#define PAGER_DEVICE_MEMORY __attribute__((address_space(1)))
#define PAGER_UNROLL _Pragma("unroll")
#else
#define PAGER_ANY_DEVICE
#define PAGER_DEVICE_MEMORY
#ifdef __GNUC__
#define PAGER_UNROLL _Pragma("GCC unroll 16")
#else
#define PAGER_UNROLL
#endif
#endif

namespace libpager {

// What a GPU's thread loads and stores at once.
#ifdef __GNUC__
using Vector = unsigned __attribute__((vector_size(16), may_alias));
#else
struct alignas(16) Vector {
  unsigned words[4];

  unsigned& operator[](unsigned index) { return words[index]; }
  unsigned operator[](unsigned index) const { return words[index]; }
  Vector operator^(Vector other) const {
    for (unsigned index = 0; index < 4; ++index) other[index] ^= words[index];
    return other;
  }
};
#endif

}  // namespace libpager
