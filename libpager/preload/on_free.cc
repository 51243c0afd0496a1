// Frees. Either kind of call takes either kind of allocation.
#include "libpager/preload/handlers.h"
#include "libpager/preload/pool.h"

namespace libpager::preload {
namespace {

// A block leaves the address map first: once the driver has freed it, another thread may be given
// the same address. A pool's block stays, since it may hold more.
Block* Withdraw(Shim& shim, Address address) {
  const Lock lock(shim.mutex);
  const auto [base, block] = shim.addresses.At(address);
  if (block == nullptr || block->pool != nullptr) return block;
  Require(base == address && !block->handle ? kSuccess : kInvalidValue);
  shim.addresses.Remove(address);
  return block;
}

}  // namespace

Result OnFree(Shim& shim, Runtime& runtime, Call& call) {
  const auto address = call.At<Pointer>(0);
  const auto contexts = shim.KeepContexts();
  Block* const block = Withdraw(shim, address);
  if (block == nullptr) {
    const Result result = call.Forward();
    if (result == kSuccess && address != 0)
      shim.report.Warn("the program freed device memory that the shim did not count");
    return result;
  }
  const Discreet discreet(runtime);
  if (block->pool == nullptr) return shim.Free(*block);
  // CUDA asks the program to wait for the work on a pool's memory. HIP waits itself.
  if (runtime.vendor() == Vendor::kHip) shim.gate.UnlessCapturing([&] { runtime.Synchronize({}); });
  block->pool->Free(*block, address, nullptr);
  return kSuccess;
}

Result OnFreeAsync(Shim& shim, Runtime& runtime, Call& call) {
  const auto address = call.At<Pointer>(0);
  const StreamHandle stream = call.StreamAt(1);
  const auto contexts = shim.KeepContexts();
  Block* const block = Withdraw(shim, address);
  if (block == nullptr) return call.Forward();
  const Discreet discreet(runtime);
  if (block->pool != nullptr) {
    block->pool->Free(*block, address, stream);
    return kSuccess;
  }
  if (!block->is_drivers() && !runtime.IsCapturing(stream)) return shim.Free(*block);
  const Result result = block->is_drivers() ? call.Forward() : kInvalidValue;
  const Lock lock(shim.mutex);
  result == kSuccess ? block->card->Destroy(*block) : shim.addresses.Add(address, *block);
  Require(result);
  return kSuccess;
}

}  // namespace libpager::preload
