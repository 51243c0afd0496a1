#include "tests/sim/state.h"

#include <cinttypes>

#include "tests/sim/per_thread.h"

namespace libpager::sim {
namespace {

constexpr int kMaxNotReadyPolls = 6;

thread_local ThreadState this_thread;

}  // namespace

Driver::Driver(const Config& settings, std::mutex& mutex, const Driver* previous)
    : Machine(settings, mutex) {
  if (previous == nullptr) return;
  initialized = previous->initialized;  // Programs call cuInit once.
  generation_ = previous->generation_ + 1;
  next_handle_ = previous->next_handle_;
}

Result Driver::Admit(Call call) {
  serving_ = call;
  TickDisplay();
  if (calls.before(call)) CallOut(calls.before(call));
  if (const Result injected = calls.Enter(call)) {
    if (!calls.fault_is_sticky()) return injected;
    Lose(kIllegalAddress);
  }
  if (call == Call::cuGetErrorName) return kSuccess;
  const bool may_come_first =
      call == Call::cuInit || call == Call::cuDriverGetVersion || call == Call::cuGetExportTable;
  if (forked || (!initialized && !may_come_first)) return kNotInitialized;
  if (thread().in_host_function) return kNotPermitted;
  if (sticky_error != kSuccess) {
    return Frees(call) || SurvivesStickyError(call) ? kSuccess : sticky_error;
  }
  if (!config.virtual_memory && NeedsVirtualMemory(call)) return kNotSupported;
  return NeedsContext(call) ? CheckContext() : kSuccess;
}

Result Driver::Conclude(Call call, Result result) {
  if (calls.after(call)) CallOut(calls.after(call));
  if (SurvivesStickyError(call)) return result;
  scheduler.Relieve();
  return sticky_error != kSuccess ? sticky_error : result;
}

ThreadState& Driver::thread() {
  if (this_thread.generation != generation_) {
    this_thread = {.generation = generation_, .serial = ++threads_seen_};
  }
  return this_thread;
}

Result Driver::CheckContext() {
  const Handle current = thread().current();
  if (current == 0) return kInvalidContext;
  return contexts.contains(current) ? kSuccess : kContextIsDestroyed;
}

void Driver::AddContext(Handle handle, int device) {
  contexts[handle] = {.device = device,
                      .legacy_stream = NewStream(handle, StreamState::Kind::kLegacy)};
}

void Driver::DestroyContext(Handle handle) {
  const auto context = contexts.extract(handle);
  abandoned_ += std::erase_if(streams, [&](auto& entry) { return entry.second.context == handle; });
  abandoned_ += std::erase_if(events, [&](auto& entry) { return entry.second.context == handle; });
  abandoned_ += std::erase_if(modules, [&](auto& entry) { return entry.second == handle; });

  std::vector<std::shared_ptr<Memory>> device;
  for (auto next = addresses.mappings.begin(); next != addresses.mappings.end();) {
    const auto& [address, mapping] = *next++;
    if (mapping.context == handle) {
      RemoveHostMapping(address);
      ++abandoned_;
    } else if (!mapping.on_host() && mapping.reservation->Owner() == handle) {
      device.push_back(RemoveAllocation(address));
    }
  }
  abandoned_ += device.size();

  Synchronize(context.mapped().all_work);
  for (const auto& memory : device) Release(*memory);
}

void Driver::WaitForDevice(const Clock& work) {
  ++device_wide_waits[std::this_thread::get_id()];
  Synchronize(work);
}

void Driver::WaitForDeviceOf(const Memory& memory) {
  Clock work;
  for (const auto& [handle, context] : contexts) {
    if (!memory.on_device() || context.device == memory.device()) work.Join(context.all_work);
  }
  WaitForDevice(work);
}

Result Driver::FindStream(StreamHandle handle, StreamState*& stream) {
  const Handle value =
      handle == nullptr && InPerThreadCall() ? kPerThreadStream : FromOpaque(handle);
  if (value > kPerThreadStream) {
    const auto found = streams.find(value);
    if (found == streams.end()) return ReportStale("stream", value);
    stream = &found->second;
    return kSuccess;
  }
  if (const Result error = CheckContext()) return error;
  if (value != kPerThreadStream) {
    stream = &context().legacy_stream;
    return kSuccess;
  }
  const auto [found, is_new] = context().per_thread_streams.try_emplace(thread().serial);
  if (is_new) found->second = NewStream(thread().current(), StreamState::Kind::kBlocking);
  stream = &found->second;
  return kSuccess;
}

StreamState Driver::NewStream(Handle context, StreamState::Kind kind) {
  return {.timeline = {.id = ++streams_made_}, .context = context, .kind = kind};
}

void Driver::BeginCommand(StreamState& stream) {
  if (stream.kind == StreamState::Kind::kNonBlocking) return;
  const ContextState& owner = contexts.at(stream.context);
  const bool legacy = stream.kind == StreamState::Kind::kLegacy;
  stream.timeline.clock.Join(legacy ? owner.blocking_work : owner.legacy_stream.timeline.clock);
}

void Driver::EndCommand(StreamState& stream) {
  ContextState& owner = contexts.at(stream.context);
  owner.all_work.Join(stream.timeline.clock);
  if (stream.kind == StreamState::Kind::kBlocking) owner.blocking_work.Join(stream.timeline.clock);
}

void Driver::Enqueue(StreamState& stream, Work work) {
  BeginCommand(stream);
  scheduler.Enqueue(stream.timeline, std::move(work));
  EndCommand(stream);
}

Result Driver::Poll(const Clock& work, int& polls_left) {
  if (IsBatched(work)) {
    Report(Offence::kUnflushedWait, "%s asks about work that nothing has flushed",
           NameOf(serving_));
    Flush(work);  // So that the test fails and does not hang.
  }
  if (scheduler.done().Covers(work)) {
    polls_left = -1;
    scheduler.Observe(work);
    return kSuccess;
  }
  if (scheduler.IsHeld(work)) {
    NoteBlockedPoll();
    return kNotReady;
  }
  if (polls_left < 0) polls_left = static_cast<int>(random.Below(kMaxNotReadyPolls + 1));
  if (polls_left-- > 0) return kNotReady;
  Clock target;  // A host function lets other threads in, and they may destroy `work`.
  target.Join(work);
  if (!scheduler.RunUntil(target)) return kNotReady;
  scheduler.Observe(target);
  return kSuccess;
}

std::shared_ptr<Memory> Driver::RemoveAllocation(uint64_t address) {
  auto memory = std::move(addresses.mappings.extract(address).mapped().memory);
  addresses.Unreserve(address);
  return memory;
}

std::shared_ptr<Memory> Driver::RemoveHostMapping(uint64_t address) {
  auto memory = std::move(addresses.mappings.extract(address).mapped().memory);
  pinned_bytes -= memory->size();
  return memory;
}

Result Driver::ReportStale(const char* kind, Handle handle, Result error) {
  Report(Offence::kStaleHandle, "%s was given the destroyed or unknown %s %#" PRIxPTR,
         NameOf(serving_), kind, handle);
  return error;
}

Resources Driver::Count() const {
  Resources live{.handles = memory_handles.size(),
                 .pools = pools.size(),
                 .streams = streams.size(),
                 .events = events.size(),
                 .modules = modules.size(),
                 .adapters = open_adapters,
                 .abandoned = abandoned_};
  for (const DeviceUsage& device : usage) live.device_bytes += device.used;
  for (const auto& [handle, context] : contexts) {
    live.primary_retains += context.retains;
    live.contexts += context.retains == 0 ? 1 : 0;
  }
  for (const auto& [device, retains] : dormant_retains) live.primary_retains += retains;
  for (const auto& [address, reservation] : addresses.reservations) {
    ++(reservation.context == 0 ? live.reservations : live.device_allocations);
    if (reservation.context == 0) live.reserved_bytes += reservation.size;
  }
  for (const auto& [address, mapping] : addresses.mappings) {
    if (mapping.on_host()) {
      const bool registered = mapping.memory->registered();
      ++(registered ? live.registrations : live.pinned_allocations);
      (registered ? live.registered_bytes : live.pinned_bytes) += mapping.size;
    } else if (mapping.reservation->context == 0) {
      ++live.mappings;
    }
  }
  return live;
}

}  // namespace libpager::sim
