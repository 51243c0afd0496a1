// GCC 15.2 reads a new thread's handle from memory that the thread frees as it ends. A short
// thread can so leave its std::thread with another's handle. Linked with --wrap, this holds each
// thread back until its creator has the handle. C libraries get it too, so it uses no
// C++ runtime.
#include <windows.h>

#include <cstdlib>

namespace {

using ThreadFunction = void* (*)(void*);

struct Start {
  ThreadFunction function;
  void* argument;
};

SRWLOCK creating = SRWLOCK_INIT;

void* RunOnceCreated(void* given) {
  const Start start = *static_cast<Start*>(given);
  std::free(given);
  AcquireSRWLockShared(&creating);
  ReleaseSRWLockShared(&creating);
  return start.function(start.argument);
}

}  // namespace

int CreateInLibgcc(void* thread, ThreadFunction function,
                   void* argument) asm("__real___gthr_win32_create");
int Create(void* thread, ThreadFunction function, void* argument) asm("__wrap___gthr_win32_create");

int Create(void* thread, ThreadFunction function, void* argument) {
  auto* start = static_cast<Start*>(std::malloc(sizeof(Start)));
  if (start == nullptr) return ERROR_NOT_ENOUGH_MEMORY;
  *start = {function, argument};
  AcquireSRWLockExclusive(&creating);
  const int error = CreateInLibgcc(thread, RunOnceCreated, start);
  ReleaseSRWLockExclusive(&creating);
  if (error != 0) std::free(start);
  return error;
}
