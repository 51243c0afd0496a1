#pragma once

#include <atomic>
#include <span>
#include <variant>

#include "libpager/preload/handlers.h"

namespace libpager::preload {

// One function that the shim stands in front of.
struct Hook {
  using AnyHandler = std::variant<Handler*, EarlyHandler*>;
  using Word = Call::Word;
  using Entry = Result(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                       Word, Word, Word);

  Entry* entry;  // What the program calls.
  Vendor vendor;
  const char* symbol;
  const char* name;  // As a call that gives addresses knows it.
  int version;
  bool per_thread;
  AnyHandler handler;
  std::atomic<void*> function = nullptr;  // The vendor's, once it has been found.
};

// entry_points.cc. All of this is ready before any constructor runs.
std::span<Hook* const> NamedHooks();

// unknown_calls.cc
// Returns a function that does the same, and passes the gate. `known_form` is the hook of the same
// call's other form, if there is one: what it would have counted or followed now goes unseen.
void* CoverUnknown(void* function, const Hook* known_form);

// dispatch.cc
Result Dispatch(Hook& hook, const std::array<Call::Word, 16>& words);
// Null if the vendor's library is not loaded, or lacks it.
void* FunctionOf(Hook& hook);
// Whether this thread is inside a hook. The calls that it then makes are the driver's, or ours.
bool IsInsideHook();

class InsideHook {
 public:
  InsideHook();
  ~InsideHook();
  InsideHook(const InsideHook&) = delete;
  InsideHook& operator=(const InsideHook&) = delete;
};

}  // namespace libpager::preload
