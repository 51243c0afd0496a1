// The lives of contexts and kernels. The shim must wait for each context before it moves memory,
// and free what the driver would have freed with it.
#include "libpager/preload/handlers.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

// Its caller holds the lock, from before the context went.
Result Forget(Shim& shim, const Runtime& runtime, std::optional<int> device, Context created) {
  if (Card* card = device ? shim.FindCard(runtime, *device) : nullptr) card->ForgetContext(created);
  return kSuccess;
}

Result ForgetCreated(Shim& shim, Runtime& runtime, Context context)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(shim.mutex) {
  shim.attachments.erase(context);
  return Forget(shim, runtime, runtime.RemoveContext(context), context);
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
  const Lock lock(shim.mutex);
  Require(call.Forward());
  return ForgetCreated(shim, runtime, call.At<Context>(0));
}

Result OnAttachContext(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Lock lock(shim.mutex);
  Require(call.Forward());
  shim.attachments.insert(*call.At<Context*>(0));
  return kSuccess;
}

// One that no attachment matches destroys the context.
Result OnDetachContext(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  Require(call.Forward());
  const auto context = call.At<Context>(0);
  return shim.attachments.extract(context) ? kSuccess : ForgetCreated(shim, runtime, context);
}

Result OnReleasePrimary(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  Require(call.Forward());
  const auto device = call.At<int>(0);
  return runtime.IsPrimaryActive(device) ? kSuccess : Forget(shim, runtime, device, nullptr);
}

Result OnResetPrimary(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  Require(call.Forward());
  return Forget(shim, runtime, call.At<int>(0), nullptr);
}

// HIP's reset frees virtual memory too, so ours goes first.
Result OnResetDevice(Shim& shim, Runtime& runtime, Call& call) {
  const Lock lock(shim.mutex);
  const std::optional<int> device = runtime.CurrentDevice();
  if (device) runtime.Synchronize(device);
  Forget(shim, runtime, device, nullptr);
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
