// Calls that show the program's memory to other processes and devices, which could not be held
// while it moves.
#include "libpager/preload/handlers.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

// Replaces one of our handles with the driver's own. Its caller holds the lock.
void Fix(Shim& shim, const Call& call, MemoryHandle& handle) {
  Block* block = shim.FindHandle(handle);
  if (block == nullptr) return;
  const std::optional<MemoryHandle> frame = block->card->Fix(*block);
  if (!frame) throw Refusal{RefuseToShare(shim, call, kNotSupported)};
  handle = *frame;
}

Result FixHandle(Shim& shim, const Runtime& runtime, Call& call, size_t argument) {
  const Discreet discreet(runtime);
  const Lock lock(shim.mutex);
  auto handle = call.At<MemoryHandle>(argument);
  Fix(shim, call, handle);
  call.words[argument] = handle;
  Require(call.Forward());
  return kSuccess;
}

// The address is followed by the size. The range may hold memory that is not ours too.
Result FixRange(Shim& shim, const Runtime& runtime, const Call& call, size_t argument) {
  const Discreet discreet(runtime);
  const Lock lock(shim.mutex);
  const auto begin = call.At<Address>(argument);
  for (const auto [base, block] : shim.addresses.In(begin, call.At<size_t>(argument + 1))) {
    if (block->kind != Block::Kind::kSliced || block->is_fixed) continue;
    if (!block->handle || !block->card->Fix(*block))
      return RefuseToShare(shim, call, kNotSupported);
  }
  Require(call.Forward());
  return kSuccess;
}

}  // namespace

Result RefuseToShare(Shim& shim, const Call& call, Result error) {
  shim.report.Warn(
      Format("{} is refused, since memory that can spill cannot be shared; run with --no-spill",
             call.name));
  return error;
}

Result OnExportHandle(Shim& shim, Runtime& runtime, Call& call) {
  return FixHandle(shim, runtime, call, 1);
}
Result OnBindHandle(Shim& shim, Runtime& runtime, Call& call) {
  return FixHandle(shim, runtime, call, 2);
}
Result OnBindHandleOnDevice(Shim& shim, Runtime& runtime, Call& call) {
  return FixHandle(shim, runtime, call, 3);
}
Result OnExportRange(Shim& shim, Runtime& runtime, Call& call) {
  return FixRange(shim, runtime, call, 1);
}
Result OnBindRange(Shim& shim, Runtime& runtime, Call& call) {
  return FixRange(shim, runtime, call, 2);
}
Result OnBindRangeOnDevice(Shim& shim, Runtime& runtime, Call& call) {
  return FixRange(shim, runtime, call, 3);
}

// An array would not follow its tiles when they move.
Result OnMapArray(Shim& shim, Runtime& runtime, Call& call) {
  const auto* const first = call.At<const ArrayMapping*>(0);
  if (first == nullptr) return call.Forward();
  std::vector<ArrayMapping> mappings(first, first + call.At<unsigned>(1));
  const Discreet discreet(runtime);
  const Lock lock(shim.mutex);
  for (ArrayMapping& mapping : mappings) Fix(shim, call, mapping.handle);
  call.words[0] = reinterpret_cast<Call::Word>(mappings.data());
  Require(call.Forward());
  return kSuccess;
}

// The driver answers the same for any virtual memory.
Result OnExportAllocation(Shim& shim, Runtime& /*runtime*/, Call& call) {
  {
    const Lock lock(shim.mutex);
    const Block* block = shim.addresses.At(call.At<Address>(1)).block;
    if (block != nullptr && block->asked_bytes > 0 && block->pool == nullptr)
      return RefuseToShare(shim, call, kInvalidValue);
  }
  return call.Forward();
}

// Enabling it would open every plain allocation to the peer's kernels. Copies work without it.
Result OnCanAccessPeer(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Result result = call.Forward();
  if (result == kSuccess && shim.settings.spills) *call.At<int*>(0) = 0;
  return result;
}

Result OnEnablePeerAccess(Shim& shim, Runtime& /*runtime*/, Call& call) {
  return shim.settings.spills ? RefuseToShare(shim, call, kPeerAccessUnsupported) : call.Forward();
}

}  // namespace libpager::preload
