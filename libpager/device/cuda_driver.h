#pragma once

#include <string>

#include "libpager/device/cuda_abi.h"

namespace libpager::cuda {

// The driver's entry points. Optional ones are null where the driver is too old.
struct Driver {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declarator.
#define PAGER_DECLARE(name, version, parameters) Result(*name) parameters = nullptr;
  PAGER_CUDA_REQUIRED(PAGER_DECLARE)
  PAGER_CUDA_OPTIONAL(PAGER_DECLARE)
#undef PAGER_DECLARE

  // Such as "cuMemCreate failed with CUDA_ERROR_OUT_OF_MEMORY (2)".
  std::string Describe(const char* call, Result result) const;
};

// Loads and initializes the driver, or throws PAGER_ERROR_NO_DEVICE.
Driver LoadDriver();

// Whether the context is unusable after this error.
bool IsSticky(Result result);

}  // namespace libpager::cuda
