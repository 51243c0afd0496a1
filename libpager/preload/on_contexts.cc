// The lives of contexts and kernels. The shim must wait for each context before it moves memory,
// and free what the driver would have freed with it.
#include "libpager/preload/handlers.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

// The callers of these have claimed the contexts and hold the lock, from before the context went.
void Forget(Shim& shim, const Runtime& runtime, const Owner& ended) {
  shim.gate.EndCapturesIn(runtime, ended);
  if (Card* card = shim.FindCard(runtime, ended.device)) card->ForgetContext(ended);
}

void ForgetCreated(Shim& shim, Runtime& runtime, Context context)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(shim.mutex) {
  shim.attachments.erase(context);
  if (const std::optional<int> device = runtime.RemoveContext(context))
    Forget(shim, runtime, {*device, context, /*is_primary=*/false});
}

}  // namespace

Result OnInitialize(Call& call) {
  saw_initialization = true;
  return Shim::Start() != nullptr ? call.Forward() : kInvalidValue;
}

Result OnCreateContext(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  Require(call.Forward());
  runtime.AddContext(*call.At<Context*>(0), runtime.CurrentDevice().value_or(0));
  return kSuccess;
}

Result OnDestroyContext(Shim& shim, Runtime& runtime, Call& call) {
  const auto claim = shim.ClaimContexts();
  const Lock lock(shim.mutex);
  Require(call.Forward());
  ForgetCreated(shim, runtime, call.At<Context>(0));
  return kSuccess;
}

// It also releases the primary context, of a device that the call does not name.
Result OnDestroyGreenContext(Shim& shim, Runtime& runtime, Call& call) {
  Result (*const convert)(Context*, void*) = VendorFunction{Vendor::kCuda, "cuCtxFromGreenCtx"};
  const auto claim = shim.ClaimContexts();
  const Lock lock(shim.mutex);
  Context context = nullptr;
  Require(convert(&context, call.At<void*>(0)));
  Require(call.Forward());
  shim.gate.EndCapturesIn(runtime, {.context = context});
  for (int device = runtime.driver().CountDevices(); device-- > 0;) {
    if (!runtime.IsPrimaryActive(device)) Forget(shim, runtime, {device});
  }
  return kSuccess;
}

Result OnAttachContext(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  Require(call.Forward());
  shim.attachments.insert(*call.At<Context*>(0));
  return kSuccess;
}

// One that no attachment matches destroys the context.
Result OnDetachContext(Shim& shim, Runtime& runtime, Call& call) {
  const auto claim = shim.ClaimContexts();
  const Lock lock(shim.mutex);
  Require(call.Forward());
  const auto context = call.At<Context>(0);
  if (!shim.attachments.extract(context)) ForgetCreated(shim, runtime, context);
  return kSuccess;
}

Result OnReleasePrimary(Shim& shim, Runtime& runtime, Call& call) {
  const auto claim = shim.ClaimContexts();
  const Lock lock(shim.mutex);
  Require(call.Forward());
  const auto device = call.At<int>(0);
  if (!runtime.IsPrimaryActive(device)) Forget(shim, runtime, {device});
  return kSuccess;
}

Result OnResetPrimary(Shim& shim, Runtime& runtime, Call& call) {
  const auto claim = shim.ClaimContexts();
  const Lock lock(shim.mutex);
  const auto device = call.At<int>(0);
  Card* const card = shim.FindCard(runtime, device);
  if (card != nullptr && !card->DropPinnedPools()) {
    shim.report.Warn(Format(
        "{} is refused, since stream-ordered memory that has spilled would be lost; free it first",
        call.name));
    return kNotSupported;
  }
  Require(call.Forward());
  Forget(shim, runtime, {device});
  return kSuccess;
}

// HIP's reset frees virtual memory too, so ours goes first.
Result OnResetDevice(Shim& shim, Runtime& runtime, Call& call) {
  const auto claim = shim.ClaimContexts();
  const Lock lock(shim.mutex);
  if (const std::optional<int> device = runtime.CurrentDevice()) {
    runtime.Synchronize(device);
    Forget(shim, runtime, {*device});
  }
  return call.Forward();
}

Result OnSetDevice(Shim& /*shim*/, Runtime& runtime, Call& call) {
  const Result result = call.Forward();
  if (result == kSuccess) runtime.AddContext(nullptr, call.At<int>(0));
  return result;
}

Result OnUnloadCode(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Result result = call.Forward();
  const Lock lock(shim.mutex);
  shim.kernels.clear();
  for (Card& card : shim.cards()) card.learner().ForgetKernels();
  return result;
}

}  // namespace libpager::preload
