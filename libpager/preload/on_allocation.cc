// Plain and pitched allocations.
#include "libpager/preload/handlers.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

constexpr Bytes kPitchAlignment = 512;  // NVIDIA's, and a multiple of AMD's.

// False for a call that the driver will refuse, or that takes no memory.
bool TryAllocate(Shim& shim, Runtime& runtime, Route route, Pointer* address, Bytes bytes) {
  const auto contexts = shim.KeepContexts();
  const Discreet discreet(runtime);
  const std::optional<int> device = runtime.CurrentDevice();
  if (!device || address == nullptr || bytes == 0) return false;
  Card& card = shim.CardOf(runtime, *device);
  shim.WithRoom(card, bytes, [&] { *address = card.Allocate(bytes).mappings[0].address; });
  shim.report.Caught(route);
  return true;
}

bool TryAllocateRows(Shim& shim, Runtime& runtime, Pointer* address, size_t* pitch, Bytes width,
                     Bytes rows) {
  const Bytes padded = RoundUp(width, kPitchAlignment);
  Bytes bytes = 0;
  if (pitch == nullptr || padded < width || __builtin_mul_overflow(padded, rows, &bytes))
    return false;
  if (!TryAllocate(shim, runtime, Route::kPitched, address, bytes)) return false;
  *pitch = padded;
  return true;
}

Result AddNode(Shim& shim, Runtime& runtime, Call& call, size_t parameters) {
  const auto* const type = call.At<const int*>(parameters);  // They begin with it.
  return type != nullptr && *type == kAllocationNode ? OnUncounted(shim, runtime, call)
                                                     : shim.gate.Pass(call);
}

}  // namespace

Result OnAllocate(Shim& shim, Runtime& runtime, Call& call) {
  return TryAllocate(shim, runtime, Route::kPlain, call.At<Pointer*>(0), call.At<size_t>(1))
             ? kSuccess
             : call.Forward();
}

// Flags ask for a kind of memory that only the driver can make.
Result OnAllocateWithFlags(Shim& shim, Runtime& runtime, Call& call) {
  auto* const address = call.At<Pointer*>(0);
  const auto bytes = call.At<size_t>(1);
  const std::optional<int> device = runtime.CurrentDevice();
  if (call.At<unsigned>(2) == 0 || !device || address == nullptr || bytes == 0)
    return OnAllocate(shim, runtime, call);
  const auto contexts = shim.KeepContexts();
  Card& card = shim.CardOf(runtime, *device);
  shim.WithRoom(card, bytes, [&] {
    card.AllocateNative(bytes, ForwardForAddress(call),
                        [&](Pointer made) { runtime.driver().cuMemFree(made); });
  });
  shim.report.Caught(Route::kPlain);
  return kSuccess;
}

Result OnAllocatePitched(Shim& shim, Runtime& runtime, Call& call) {
  const bool done = TryAllocateRows(shim, runtime, call.At<Pointer*>(0), call.At<size_t*>(1),
                                    call.At<size_t>(2), call.At<size_t>(3));
  return done ? kSuccess : call.Forward();
}

Result OnAllocatePitchedElements(Shim& shim, Runtime& runtime, Call& call) {
  const auto element = call.At<unsigned>(4);
  const bool is_valid = element == 4 || element == 8 || element == 16;
  return is_valid ? OnAllocatePitched(shim, runtime, call) : call.Forward();
}

// A large structure is passed on the stack on x86-64, and by its address on aarch64.
Result OnAllocateVolume(Shim& shim, Runtime& runtime, Call& call) {
#ifdef __x86_64__
  const HipExtent extent{call.words[6], call.words[7], call.words[8]};
#else
  const HipExtent extent = *call.At<HipExtent*>(1);
#endif
  auto* const made = call.At<HipPitchedPointer*>(0);
  Bytes rows = 0;
  if (made == nullptr || __builtin_mul_overflow(extent.height, extent.depth, &rows) ||
      !TryAllocateRows(shim, runtime, &made->address, &made->pitch, extent.width, rows)) {
    return call.Forward();
  }
  made->width = extent.width;
  made->height = extent.height;
  return kSuccess;
}

Result OnAddNode(Shim& shim, Runtime& runtime, Call& call) {
  return AddNode(shim, runtime, call, 4);
}

Result OnAddNodeWithEdges(Shim& shim, Runtime& runtime, Call& call) {
  return AddNode(shim, runtime, call, 5);
}

Result OnUncounted(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Result result = shim.gate.Pass(call);
  if (result == kSuccess)
    shim.report.Warn(Format("what {} takes is not counted in the budget", call.name));
  return result;
}

}  // namespace libpager::preload
