// Functions that are newer than the shim's tables. Each may touch memory.
#include <algorithm>
#include <utility>

#include "libpager/preload/bypass.h"
#include "libpager/preload/hook.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

using Word = Call::Word;

constexpr size_t kCovers = 256;

struct Covered {
  void* function = nullptr;
  const char* missed = nullptr;  // The call's name, if the gate alone is not enough for it.
};

constinit std::array<Covered, kCovers> covers{};

// Their other work only informs guesses and warnings.
bool NeedsOnlyTheGate(const Hook& hook) {
  constexpr std::array kHandlers{OnWork,         OnCopy,        OnFill,
                                 OnLaunch,       OnLaunchGraph, OnLaunchWithConfig,
                                 OnLaunchUnseen, OnLoadCode,    OnLaunchCooperative,
                                 OnFindKernel,   OnUncounted,   OnAddNodeWithEdges,
                                 OnAddNode};
  const auto* const handler = std::get_if<Handler*>(&hook.handler);
  return handler != nullptr && std::ranges::find(kHandlers, *handler) != kHandlers.end();
}

void NoteMissed(const char* name) {
  const std::string line =
      Format("the program calls a form of {} that the shim does not know", name);
  NoteBypass(line);
  if (Shim* shim = Shim::IfStarted()) shim->report.Warn(line);
}

template <typename Type, size_t>
using Each = Type;

// The signature is not known, so this hands on every register that may hold an argument, and more
// of the stack than any call has needed.
template <typename Words = std::make_index_sequence<32>,
          typename Floats = std::make_index_sequence<8>>
struct AnySignature;

template <size_t... word, size_t... real>
struct AnySignature<std::index_sequence<word...>, std::index_sequence<real...>> {
  using Entry = Word(Each<Word, word>..., Each<double, real>...);

  [[gnu::noinline]] static Word Pass(Each<Word, word>... words, Each<double, real>... reals,
                                     const Covered& cover) {
    const auto forward = [&] {
      return reinterpret_cast<Entry*>(cover.function)(words..., reals...);
    };
    if (IsInsideHook()) return forward();
    const InsideHook inside;
    if (cover.missed != nullptr) NoteMissed(cover.missed);
    Shim* shim = Shim::IfStarted();
    return shim != nullptr ? shim->gate.PassWith(forward) : forward();
  }

  template <size_t index>
  static Word Enter(Each<Word, word>... words, Each<double, real>... reals) noexcept {
    return Pass(words..., reals..., covers[index]);
  }

  template <size_t... index>
  static constexpr std::array<Entry*, kCovers> Entries(std::index_sequence<index...> /*all*/) {
    return {Enter<index>...};
  }
};

constexpr auto kEntries = AnySignature<>::Entries(std::make_index_sequence<kCovers>());

}  // namespace

void* CoverUnknown(void* function, const Hook* known_form) {
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (size_t next = 0; next < kCovers; ++next) {
    Covered& cover = covers[next];
    if (cover.function == nullptr) {
      const bool is_missed = known_form != nullptr && !NeedsOnlyTheGate(*known_form);
      cover = {function, is_missed ? known_form->name : nullptr};
    }
    if (cover.function == function) return reinterpret_cast<void*>(kEntries[next]);
  }
  NoteBypass("the program has looked up too many calls that the shim does not know");
  return function;
}

}  // namespace libpager::preload
