// kernels.cu, as tools/compile-kernels builds it.
#pragma once

// PTX, which the driver compiles for whatever card it has.
extern const void* const kPtxKernels;
// A bundle with a code object for each AMD architecture.
extern const void* const kAmdKernels;
