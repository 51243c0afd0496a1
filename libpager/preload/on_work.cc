// Calls that queue work, or load its code. Each that queues passes the gate, and tells what it can
// of how memory is used.
#include "libpager/base/ordering.h"
#include "libpager/preload/handlers.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

constexpr uint32_t kLaunchesPerLook = 1024;  // At the driver's own memory, while all fits.
constexpr Bytes kLeastNoted = 4 * kKiB;      // A smaller copy says little about a slice.

// Placing memory better is never worth failing a launch for.
void Advise(Shim& shim, const auto& step) {
  try {
    const Lock lock(shim.mutex);
    step();
  } catch (const Refusal& refusal) {
    shim.log.Debug(Format("memory stays where it is, after error {}", refusal.result));
  } catch (const Error& error) {
    shim.log.Debug(Format("memory stays where it is: {}", error.what()));
  }
}

Card* CurrentCard(const Shim& shim, const Runtime& runtime) {
  const std::optional<int> device = runtime.CurrentDevice();
  return device ? shim.FindCard(runtime, *device) : nullptr;
}

void ExpectCode(Shim& shim, const Runtime& runtime) {
  const Discreet discreet(runtime);
  if (Card* card = CurrentCard(shim, runtime))
    Advise(shim, [&] { card->placement().ExpectCode(); });
}

// Gives `learn` the current device's learner, if anything is spilled there. Returns that card.
Card* Watch(Shim& shim, Runtime& runtime, const auto& learn) {
  static constinit thread_local uint32_t launches = 0;
  shim.NoteUse();
  if (shim.report.spilled.now() == 0 && ++launches % kLaunchesPerLook != 0) return nullptr;
  const Discreet discreet(runtime);
  Card* card = CurrentCard(shim, runtime);
  if (card == nullptr) return nullptr;
  Advise(shim, [&] {
    if (card->placement().spilled_bytes() > 0) return learn(card->learner());
    card->placement().NarrowMargin();
  });
  return card;
}

Result LaunchWatched(Shim& shim, Runtime& runtime, const Call& call, const Launch& launch) {
  std::optional<Learner::Trial> trial;
  Card* card =
      Watch(shim, runtime, [&](Learner& learner) { trial = learner.BeforeLaunch(launch); });
  if (!trial) return shim.gate.Pass(call);
  const Discreet discreet(runtime);
  const std::optional<Seconds> time =
      runtime.Time(launch.stream, shim.settings.patience, [&] { Require(shim.gate.Pass(call)); });
  Advise(shim, [&] { card->learner().AfterTrial(*trial, time); });
  return kSuccess;
}

Result LaunchOnGrid(Shim& shim, Runtime& runtime, const Call& call, void** extra) {
  const uint64_t blocks =
      uint64_t{call.At<unsigned>(1)} * call.At<unsigned>(2) * call.At<unsigned>(3);
  return LaunchWatched(shim, runtime, call,
                       {call.At<Function>(0), blocks, call.StreamAt(8), call.At<void**>(9), extra});
}

}  // namespace

Result OnWork(Shim& shim, Runtime& /*runtime*/, Call& call) {
  return Keeps(Ordering::kShimLaunchAfterMove) ? shim.gate.Pass(call) : call.Forward();
}

Result OnCopy(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Result result = shim.gate.Pass(call);
  const auto to = call.At<Address>(0);
  const auto bytes = call.At<size_t>(2);
  if (result != kSuccess || bytes < kLeastNoted) return result;
  const Lock lock(shim.mutex);
  const bool is_upload = shim.addresses.At(call.At<Address>(1)).block == nullptr;
  is_upload ? shim.addresses.NoteUpload(to, bytes) : shim.addresses.NoteWrite(to, bytes);
  return result;
}

Result OnFill(Shim& shim, Runtime& /*runtime*/, Call& call) {
  const Result result = shim.gate.Pass(call);
  if (result != kSuccess || call.At<size_t>(2) < kLeastNoted) return result;
  const Lock lock(shim.mutex);
  shim.addresses.NoteWrite(call.At<Address>(0), call.At<size_t>(2));
  return result;
}

Result OnLaunch(Shim& shim, Runtime& runtime, Call& call) {
  return LaunchOnGrid(shim, runtime, call, call.At<void**>(10));
}

Result OnLaunchCooperative(Shim& shim, Runtime& runtime, Call& call) {
  return LaunchOnGrid(shim, runtime, call, nullptr);
}

Result OnLaunchWithConfig(Shim& shim, Runtime& runtime, Call& call) {
  const auto* config = call.At<const LaunchConfig*>(0);
  if (config == nullptr) return call.Forward();
  const uint64_t blocks = uint64_t{config->grid[0]} * config->grid[1] * config->grid[2];
  return LaunchWatched(shim, runtime, call,
                       {call.At<Function>(1), blocks, call.Spell(config->stream),
                        call.At<void**>(2), call.At<void**>(3)});
}

Result OnLaunchUnseen(Shim& shim, Runtime& runtime, Call& call) {
  Watch(shim, runtime, [](Learner& learner) { learner.BeforeUnseenLaunch(); });
  return shim.gate.Pass(call);
}

Result OnLaunchGraph(Shim& shim, Runtime& runtime, Call& call) {
  Watch(shim, runtime, [](Learner& learner) { learner.BeforeGraphLaunch(); });
  return shim.gate.Pass(call);
}

Result OnLoadCode(Shim& shim, Runtime& runtime, Call& call) {
  ExpectCode(shim, runtime);
  return call.Forward();
}

// Its code loads with whichever call first uses it. A library may look it up for every launch.
Result OnFindKernel(Shim& shim, Runtime& runtime, Call& call) {
  if (const Result error = call.Forward()) return error;
  bool is_new = false;
  {
    const Lock lock(shim.mutex);
    is_new = shim.kernels.insert(*call.At<Function*>(0)).second;
  }
  if (is_new) ExpectCode(shim, runtime);
  return kSuccess;
}

Result OnBeginCapture(Shim& shim, Runtime& runtime, Call& call) {
  return shim.gate.BeginCapture(runtime, call);
}

// A graphics queue runs that work, at a time when the shim could not hold it back.
Result OnBeginCaptureToGraphics(Shim& shim, Runtime& runtime, Call& call) {
  return shim.settings.spills ? RefuseToShare(shim, call, kNotSupported)
                              : OnBeginCapture(shim, runtime, call);
}

Result OnEndCapture(Shim& shim, Runtime& runtime, Call& call) {
  return shim.gate.EndCapture(runtime, call);
}

Result OnDestroyStream(Shim& shim, Runtime& runtime, Call& call) {
  return shim.gate.DestroyStream(runtime, call);
}

}  // namespace libpager::preload
