// All the device code, which tools/compile-kernels builds for both vendors.
#include "libpager/device/checksum.cu"
#include "libpager/device/codec.cu"
#include "libpager/device/experts.cu"
#include "libpager/device/fingerprint.cu"
