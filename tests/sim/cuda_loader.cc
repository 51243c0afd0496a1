// How a program finds the driver's calls, and the names of its errors.
#include "tests/sim/per_thread.h"
#include "tests/sim/recent.h"
#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

enum LookupStatus { kFound, kNoSuchSymbol, kVersionTooOld };

struct Symbol {
  std::string_view name;
  int version;
  void* function;
};

LookupStatus Find(std::string_view name, int version, void*& function) {
#define PAGER_SIM_SYMBOL(name, version, parameters, hip_name) \
  {#name, version, reinterpret_cast<void*>(name)},
#define PAGER_SIM_LATER_SYMBOL(name, version, parameters, suffix) \
  {#name, version, reinterpret_cast<void*>(name##suffix)},
  const Symbol symbols[] = {
      // These had the same signature before the version that the lists give.
      {"cuDeviceGetUuid", 9020, reinterpret_cast<void*>(cuDeviceGetUuid)},
      {"cuDevicePrimaryCtxRelease", 7000, reinterpret_cast<void*>(cuDevicePrimaryCtxRelease)},
      {"cuDevicePrimaryCtxReset", 7000, reinterpret_cast<void*>(cuDevicePrimaryCtxReset)},
      {"cuCtxDestroy", 2000, reinterpret_cast<void*>(cuCtxDestroy)},
      {"cuCtxPushCurrent", 2000, reinterpret_cast<void*>(cuCtxPushCurrent)},
      {"cuCtxPopCurrent", 2000, reinterpret_cast<void*>(cuCtxPopCurrent)},
      {"cuStreamDestroy", 2000, reinterpret_cast<void*>(cuStreamDestroy)},
      {"cuEventDestroy", 2000, reinterpret_cast<void*>(cuEventDestroy)},
      {"cuMemHostRegister", 4000, reinterpret_cast<void*>(cuMemHostRegister)},
      // Of several signatures, the newest comes first.
      {"cuGetProcAddress", 12000, reinterpret_cast<void*>(cuGetProcAddress_v2)},
      {"cuGetProcAddress", 11030, reinterpret_cast<void*>(cuGetProcAddress)},
      PAGER_SIM_RECENT_CALLS(PAGER_SIM_LATER_SYMBOL) PAGER_SIM_LATER_CALLS(PAGER_SIM_LATER_SYMBOL)
          PAGER_SIM_CALLS(PAGER_SIM_SYMBOL)};
#undef PAGER_SIM_LATER_SYMBOL
#undef PAGER_SIM_SYMBOL

  function = nullptr;
  if (name == "cuStreamGetId" && !LockedDriver()->config.stream_ids) return kNoSuchSymbol;
  LookupStatus status = kNoSuchSymbol;
  for (const Symbol& symbol : symbols) {
    if (symbol.name != name) continue;
    status = kVersionTooOld;
    if (version < symbol.version) continue;
    function = symbol.function;
    return kFound;
  }
  return status;
}

const char* ErrorName(Result error) {
#define PAGER_SIM_CASE(name, driver_name, value) \
  case name:                                     \
    return "CUDA_ERROR_" #driver_name;
  switch (error) {
    PAGER_SIM_ERRORS(PAGER_SIM_CASE)
    PAGER_SIM_CASE(kInvalidValue, INVALID_VALUE, )
    PAGER_SIM_CASE(kOutOfMemory, OUT_OF_MEMORY, )
    PAGER_SIM_CASE(kDeinitialized, DEINITIALIZED, )
    PAGER_SIM_CASE(kInvalidContext, INVALID_CONTEXT, )
    PAGER_SIM_CASE(kNotReady, NOT_READY, )
    PAGER_SIM_CASE(kContextIsDestroyed, CONTEXT_IS_DESTROYED, )
    PAGER_SIM_CASE(kNotSupported, NOT_SUPPORTED, )
    case kSuccess:
      return "CUDA_SUCCESS";
    default:
      return nullptr;
  }
#undef PAGER_SIM_CASE
}

}  // namespace

Result cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                           int* status) {
  if (name == nullptr || function == nullptr || flags > kLookUpPerThread) {
    return kInvalidValue;
  }
  const LookupStatus found = Find(name, version, *function);
  if (found == kFound && flags == kLookUpPerThread) {
    if (void* variant = PerThreadVariant(name)) *function = variant;
  }
  if (status != nullptr) *status = found;
  return kSuccess;
}

Result cuGetProcAddress(const char* name, void** function, int version, uint64_t flags) {
  if (const Result error = cuGetProcAddress_v2(name, function, version, flags, nullptr)) {
    return error;
  }
  return *function != nullptr ? kSuccess : kNotFound;
}

// NVIDIA's runtime needs the driver's private tables, and through one of them verifies that the
// driver is genuine. This one is not, so it offers none.
Result cuGetExportTable(const void** /*table*/, const Uuid* /*id*/) {
  return Serve(Call::cuGetExportTable, [](Driver&) { return kNotSupported; });
}

Result cuGetErrorName(Result error, const char** name) {
  return Serve(Call::cuGetErrorName, [&](Driver&) {
    if (name == nullptr) return kInvalidValue;
    *name = ErrorName(error);
    return *name != nullptr ? kSuccess : kInvalidValue;
  });
}

}  // namespace libpager::sim
