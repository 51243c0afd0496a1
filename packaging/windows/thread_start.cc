// GCC 15.2 reads a new thread's handle from memory that the thread frees as it ends. A short
// thread can so leave its std::thread with another's handle. Linked with --wrap, this holds each
// thread back until its creator has the handle.
#include <windows.h>

#include <memory>
#include <new>

namespace {

using ThreadFunction = void* (*)(void*);

struct Start {
  ThreadFunction function;
  void* argument;
};

SRWLOCK creating = SRWLOCK_INIT;

void* RunOnceCreated(void* given) {
  const Start start = *std::unique_ptr<Start>(static_cast<Start*>(given));
  AcquireSRWLockShared(&creating);
  ReleaseSRWLockShared(&creating);
  return start.function(start.argument);
}

}  // namespace

int CreateInLibgcc(void* thread, ThreadFunction function,
                   void* argument) asm("__real___gthr_win32_create");
int Create(void* thread, ThreadFunction function, void* argument) asm("__wrap___gthr_win32_create");

int Create(void* thread, ThreadFunction function, void* argument) {
  auto* start = new (std::nothrow) Start{function, argument};
  if (start == nullptr) return ERROR_NOT_ENOUGH_MEMORY;
  AcquireSRWLockExclusive(&creating);
  const int error = CreateInLibgcc(thread, RunOnceCreated, start);
  ReleaseSRWLockExclusive(&creating);
  if (error != 0) delete start;
  return error;
}
