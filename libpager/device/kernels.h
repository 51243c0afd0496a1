// kernels.cu, as tools/compile-kernels builds it.
#pragma once

// PTX, which the driver compiles for whatever card it has.
extern "C" const char kPtxKernels[];
// A bundle with a code object for each AMD architecture.
extern "C" const char kAmdKernels[];
