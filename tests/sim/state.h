// The driver's objects, and the lock and checks that every call passes through.
#pragma once

#include "tests/sim/calls.h"
#include "tests/sim/graph.h"
#include "tests/sim/machine.h"

namespace libpager::sim {

// Handles are numbers, never pointers, so that a stale one cannot crash us.
using Handle = uintptr_t;
inline Handle FromOpaque(const void* pointer) { return reinterpret_cast<Handle>(pointer); }
inline void* ToOpaque(Handle handle) { return reinterpret_cast<void*>(handle); }

struct StreamState {
  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  Timeline timeline;
  Handle context = 0;
  Kind kind = Kind::kLegacy;
  CapturePoint capture;
  int polls_left = -1;  // How many more queries answer not-ready; negative until it is drawn.
};

struct EventState {
  Handle context = 0;
  Clock clock;
  CapturePoint capture;  // If its last record was captured.
  bool timed = false;
  std::optional<uint64_t> nanoseconds;  // The virtual time of its last record.
  int polls_left = -1;
};

struct ContextState {
  int device = 0;
  int retains = 0;  // 0 for one that the program created.
  int attachments = 0;
  uint64_t peers = 0;  // A bit for each other device that may reach its allocations.
  Clock all_work;
  Clock blocking_work;  // What the legacy stream waits for.
  StreamState legacy_stream;
  std::map<uint64_t, StreamState> per_thread_streams;
};

// Trivially destructible, so that calls made while a thread or the process exits are safe.
struct ThreadState {
  uint64_t generation;
  uint64_t serial;
  Handle stack[64];
  size_t depth;
  int capture_mode;
  bool in_host_function;

  Handle current() const { return depth == 0 ? 0 : stack[depth - 1]; }
};

class Driver : public Machine {
 public:
  Driver(const Config& settings, std::mutex& mutex, const Driver* previous);

  // What a call must return without doing anything, or success.
  Result Admit(Call call);
  // What a call returns, given the result of its own work.
  Result Conclude(Call call, Result result);

  ThreadState& thread();
  Result CheckContext();
  // Only after CheckContext has passed.
  ContextState& context() { return contexts.at(thread().current()); }
  void AddContext(Handle handle, int device);
  void DestroyContext(Handle handle);
  void WaitForDevice(const Clock& work);
  // Host-located memory belongs to no one device, so for that this waits for them all.
  void WaitForDeviceOf(const Memory& memory);

  // Finds a stream, with the default ones resolved for the calling thread.
  Result FindStream(StreamHandle handle, StreamState*& stream);
  int DeviceOf(const StreamState& stream) const { return contexts.at(stream.context).device; }
  StreamState NewStream(Handle context, StreamState::Kind kind);
  // Orders a stream's next command against the legacy stream, and later commands against it.
  void BeginCommand(StreamState& stream);
  void EndCommand(StreamState& stream);
  void Enqueue(StreamState& stream, Work work);
  // One query of whether `work` is complete.
  Result Poll(const Clock& work, int& polls_left);

  // Take memory out of the address space, and return it.
  std::shared_ptr<Memory> RemoveAllocation(uint64_t address);
  std::shared_ptr<Memory> RemoveHostMapping(uint64_t address);

  Handle NewHandle() { return next_handle_ += kHandleStep; }
  Result ReportStale(const char* kind, Handle handle, Result error = kInvalidHandle);
  Resources Count() const;

  static constexpr Handle kHandleStep = 16;

  bool initialized = false;
  bool forked = false;
  CallLog calls;
  std::map<Handle, ContextState> contexts;
  std::map<Handle, StreamState> streams;
  std::vector<Handle> free_stream_handles;
  std::map<Handle, EventState> events;
  std::map<Handle, std::shared_ptr<const GraphState>> graphs;
  std::weak_ptr<GraphState> global_capture;
  std::map<Handle, Handle> modules;                                     // To their contexts.
  std::multimap<MemoryHandle, std::shared_ptr<Memory>> memory_handles;  // Once for each retain.
  std::map<Handle, int> pools;         // Those that the program created, to their devices.
  std::map<int, int> dormant_retains;  // Of primary contexts that were reset, by device.
  std::map<std::thread::id, uint64_t> device_wide_waits;

 private:
  uint64_t generation_ = 1;
  Handle next_handle_ = 1 << 20;
  uint64_t streams_made_ = 0;
  uint64_t threads_seen_ = 0;
  uint64_t abandoned_ = 0;
  Call serving_ = Call::cuInit;
};

// The process's one driver, locked.
class LockedDriver {
 public:
  LockedDriver();
  ~LockedDriver();
  LockedDriver(const LockedDriver&) = delete;
  LockedDriver& operator=(const LockedDriver&) = delete;

  Driver& operator*() const;
  Driver* operator->() const { return &**this; }
  bool Replace(const Config& config);
};

template <typename Body>
Result Serve(Call call, Body body) {
  const LockedDriver driver;
  if (const Result refusal = driver->Admit(call)) return refusal;
  return driver->Conclude(call, body(*driver));
}

template <typename Body>
Result ServeOnStream(Call call, StreamHandle handle, Body body) {
  return Serve(call, [&](Driver& driver) -> Result {
    StreamState* stream = nullptr;
    if (const Result error = driver.FindStream(handle, stream)) return error;
    return body(driver, *stream);
  });
}

}  // namespace libpager::sim
