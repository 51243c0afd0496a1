// From a hook to its handler, and back to a code of the driver's.
#include "libpager/preload/hook.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_inside_hook = false;

Result Handle(const Hook& hook, Call& call) {
  if (const auto* early = std::get_if<EarlyHandler*>(&hook.handler)) return (*early)(call);
  Shim* shim = Shim::Start();
  if (shim == nullptr) return kInvalidValue;
  Runtime* runtime = shim->RuntimeOf(hook.vendor);
  return runtime != nullptr ? std::get<Handler*>(hook.handler)(*shim, *runtime, call)
                            : call.Forward();
}

Result ResultOf(const Error& error, const Call& call) {
  Shim& shim = *Shim::IfStarted();
  switch (error.status()) {
    case PAGER_ERROR_OUT_OF_MEMORY:
    case PAGER_ERROR_OUT_OF_ADDRESSES:
      return kOutOfMemory;
    case PAGER_ERROR_DEVICE_LOST:  // The driver repeats its reason to every call.
      if (const Result reason = shim.RuntimeOf(call.vendor)->Synchronize({})) return reason;
      return kUnknownError;
    default:
      shim.report.Warn(Format("{} failed: {}", call.name, error.what()));
      const bool is_misuse = error.status() == PAGER_ERROR_INVALID_ARGUMENT ||
                             error.status() == PAGER_ERROR_UNSUPPORTED;
      return is_misuse ? kInvalidValue : kUnknownError;
  }
}

Result HandleOrRefuse(const Hook& hook, Call& call) {
  try {
    return Handle(hook, call);
  } catch (const Refusal& refusal) {
    return refusal.result;
  } catch (const Error& error) {
    return ResultOf(error, call);
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    return ResultOf(Error(PAGER_ERROR_INTERNAL, error.what()), call);
  }
}

// A program that has loaded the driver in a way that bypasses dlsym leaves only this trace.
bool UsedCudaUnseen() {
  constexpr Result kNotInitialized = 3;
  if (saw_initialization) return false;
  Result (*const count_devices)(int*) = VendorFunction{Vendor::kCuda, "cuDeviceGetCount"};
  int count = 0;
  const Result result = count_devices != nullptr ? count_devices(&count) : kNotInitialized;
  return result == kSuccess || result == kDeinitialized;
}

[[gnu::destructor]] void AtExit() noexcept try {
  if (UsedCudaUnseen() && Shim::Start() != nullptr) {
    Shim::IfStarted()->report.Warn(
        "the program reached the CUDA driver around the shim, which could not count all of its "
        "memory");
  }
  if (Shim* shim = Shim::IfStarted()) shim->Finish();
} catch (...) {  // NOLINT(bugprone-empty-catch): the program's exit status must stay its own.
}

}  // namespace

bool IsInsideHook() { return is_inside_hook; }

InsideHook::InsideHook() { is_inside_hook = true; }
InsideHook::~InsideHook() { is_inside_hook = false; }

void* FunctionOf(Hook& hook) {
  if (void* function = hook.function.load(std::memory_order_acquire)) return function;
  void* function = FindInLibrary(hook.vendor, hook.symbol);
  if (function != nullptr) hook.function = function;
  return function;
}

Result Dispatch(Hook& hook, const std::array<Call::Word, 16>& words) {
  Call call{words, hook.name, hook.vendor, hook.per_thread, FunctionOf(hook)};
  if (call.function == nullptr) return kNotFound;
  if (is_inside_hook) return call.Forward();
  const InsideHook inside;
  // HIP may start CUDA's driver itself, and needs no call to initialize it.
  if (hook.vendor == Vendor::kHip) saw_initialization.store(true, std::memory_order_relaxed);
  const Result result = HandleOrRefuse(hook, call);
  if (result == kOutOfMemory && std::holds_alternative<Handler*>(hook.handler))
    ++Shim::IfStarted()->report.refused;
  return result;
}

}  // namespace libpager::preload
