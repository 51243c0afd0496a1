#include "python/src/scopes.h"

#include <algorithm>
#include <exception>
#include <vector>

namespace libpager::python {
namespace {

struct Scope {
  uint64_t number;
  uint64_t thread;
  PyObject* held;  // A list, or null. A thread may end without the GIL.
};

// Those of all threads, under the GIL. A thread_local could not own them: MinGW frees a thread's
// storage in a DLL before it runs the destructors.
std::vector<Scope> scopes;
uint64_t opened = 0;

struct Thread {
  uint64_t number;  // That of its first scope. The system's own numbers are used again.
  size_t open;
};
constinit thread_local Thread this_thread{};

auto Innermost(uint64_t thread) {
  return std::ranges::find(scopes.rbegin(), scopes.rend(), thread, &Scope::thread);
}

}  // namespace

uint64_t OpenScope() {
  Thread& thread = this_thread;
  ++opened;
  if (thread.number == 0) thread.number = opened;
  scopes.push_back({opened, thread.number, nullptr});
  ++thread.open;
  return opened;
}

void CloseScope(uint64_t number) {
  Thread& thread = this_thread;
  const auto found = std::ranges::find(scopes.rbegin(), scopes.rend(), number, &Scope::number);
  if (found == scopes.rend() || found->thread != thread.number) {
    Raise(PAGER_ERROR_INVALID_ARGUMENT, "a lease must end on the thread that began it");
  }
  const nb::object held = nb::steal(found->held);
  scopes.erase(std::next(found).base());
  --thread.open;
  if (!held.is_valid()) return;
  std::exception_ptr first;
  for (const nb::handle one : held) {
    try {
      one.attr("end")();
    } catch (const nb::python_error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

bool IsInScope() { return this_thread.open > 0; }

nb::list ScopeLists() {
  nb::list lists;
  const uint64_t thread = this_thread.number;
  if (IsInScope() && Innermost(thread)->held == nullptr) {
    PyObject* held = nb::list().release().ptr();  // Which may let other threads run.
    Innermost(thread)->held = held;
  }
  for (const Scope& scope : scopes) {
    if (scope.thread == thread && scope.held != nullptr) lists.append(nb::handle(scope.held));
  }
  return lists;
}

}  // namespace libpager::python
