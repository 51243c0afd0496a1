// Streams and events.
#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

constexpr unsigned kEventFlags = 0x7;

template <typename Body>
Result WithEvent(Driver& driver, EventHandle handle, Body body) {
  const auto found = driver.events.find(FromOpaque(handle));
  if (found == driver.events.end()) return driver.ReportStale("event", FromOpaque(handle));
  return body(found->second);
}

// What a query or a wait for a stream covers. Only the legacy stream answers for others.
const Clock& WorkOf(Driver& driver, StreamState& stream) {
  if (stream.kind == StreamState::Kind::kLegacy) driver.BeginCommand(stream);
  return stream.timeline.clock;
}

}  // namespace

Result cuStreamCreate(StreamHandle* stream, unsigned flags) {
  return Serve(Call::cuStreamCreate, [&](Driver& driver) {
    if (stream == nullptr || flags > kStreamNonBlocking) return kInvalidValue;
    // The latest handle to be destroyed comes back first, to trip whoever remembers it.
    if (driver.free_stream_handles.empty()) driver.free_stream_handles = {driver.NewHandle()};
    const Handle handle = driver.free_stream_handles.back();
    driver.free_stream_handles.pop_back();
    using enum StreamState::Kind;
    driver.streams[handle] = driver.NewStream(
        driver.thread().current(), flags == kStreamNonBlocking ? kNonBlocking : kBlocking);
    *stream = ToOpaque(handle);
    return kSuccess;
  });
}

Result cuStreamDestroy(StreamHandle stream) {
  return Serve(Call::cuStreamDestroy, [&](Driver& driver) {
    const Handle handle = FromOpaque(stream);
    if (handle <= kPerThreadStream) return kInvalidHandle;
    if (driver.streams.erase(handle) == 0) return driver.ReportStale("stream", handle);
    driver.free_stream_handles.push_back(handle);
    return kSuccess;
  });
}

Result cuStreamGetId(StreamHandle handle, unsigned long long* id) {
  return ServeOnStream(Call::cuStreamGetId, handle, [&](Driver& driver, StreamState& stream) {
    if (!driver.config.stream_ids) return kNotSupported;
    if (id == nullptr) return kInvalidValue;
    *id = stream.timeline.id;
    return kSuccess;
  });
}

Result cuStreamQuery(StreamHandle handle) {
  return ServeOnStream(Call::cuStreamQuery, handle, [&](Driver& driver, StreamState& stream) {
    if (stream.capturing) return kCaptureUnsupported;
    return driver.Poll(WorkOf(driver, stream), stream.polls_left);
  });
}

Result cuStreamSynchronize(StreamHandle handle) {
  return ServeOnStream(Call::cuStreamSynchronize, handle, [&](Driver& driver, StreamState& stream) {
    if (stream.capturing) return kCaptureUnsupported;
    driver.Synchronize(WorkOf(driver, stream));
    return kSuccess;
  });
}

Result cuStreamWaitEvent(StreamHandle handle, EventHandle awaited, unsigned flags) {
  return ServeOnStream(Call::cuStreamWaitEvent, handle, [&](Driver& driver, StreamState& stream) {
    if (flags != 0) return kInvalidValue;
    return WithEvent(driver, awaited, [&](const EventState& event) {
      driver.BeginCommand(stream);
      stream.timeline.clock.Join(event.clock);
      driver.EndCommand(stream);
      return kSuccess;
    });
  });
}

Result cuStreamBeginCapture(StreamHandle handle, int mode) {
  return ServeOnStream(Call::cuStreamBeginCapture, handle, [&](Driver&, StreamState& stream) {
    if (mode < 0 || mode > kCaptureModeRelaxed) return kInvalidValue;
    if (stream.kind == StreamState::Kind::kLegacy) return kCaptureUnsupported;
    if (stream.capturing) return kIllegalState;
    stream.capturing = true;
    return kSuccess;
  });
}

Result cuStreamEndCapture(StreamHandle handle, void** graph) {
  return ServeOnStream(Call::cuStreamEndCapture, handle, [&](Driver&, StreamState& stream) {
    if (!stream.capturing) return kIllegalState;
    stream.capturing = false;
    if (graph != nullptr) *graph = nullptr;
    return kSuccess;
  });
}

Result cuStreamIsCapturing(StreamHandle handle, int* status) {
  return ServeOnStream(Call::cuStreamIsCapturing, handle, [&](Driver&, StreamState& stream) {
    if (status == nullptr) return kInvalidValue;
    *status = stream.capturing ? kCaptureStatusActive : kCaptureStatusNone;
    return kSuccess;
  });
}

Result cuEventCreate(EventHandle* event, unsigned flags) {
  return Serve(Call::cuEventCreate, [&](Driver& driver) {
    if (event == nullptr || (flags & ~kEventFlags) != 0) return kInvalidValue;
    const Handle handle = driver.NewHandle();
    driver.events[handle].context = driver.thread().current();
    *event = ToOpaque(handle);
    return kSuccess;
  });
}

Result cuEventDestroy(EventHandle event) {
  return Serve(Call::cuEventDestroy, [&](Driver& driver) {
    const Handle handle = FromOpaque(event);
    return driver.events.erase(handle) == 0 ? driver.ReportStale("event", handle) : kSuccess;
  });
}

Result cuEventRecord(EventHandle recorded, StreamHandle handle) {
  return ServeOnStream(Call::cuEventRecord, handle, [&](Driver& driver, StreamState& stream) {
    return WithEvent(driver, recorded, [&](EventState& event) {
      if (event.context != stream.context) return kInvalidHandle;
      driver.BeginCommand(stream);
      event.clock = stream.timeline.clock;
      event.polls_left = -1;
      driver.EndCommand(stream);
      return kSuccess;
    });
  });
}

Result cuEventQuery(EventHandle handle) {
  return Serve(Call::cuEventQuery, [&](Driver& driver) {
    return WithEvent(driver, handle,
                     [&](EventState& event) { return driver.Poll(event.clock, event.polls_left); });
  });
}

Result cuEventSynchronize(EventHandle handle) {
  return Serve(Call::cuEventSynchronize, [&](Driver& driver) {
    return WithEvent(driver, handle, [&](const EventState& event) {
      driver.Synchronize(event.clock);
      return kSuccess;
    });
  });
}

}  // namespace libpager::sim
