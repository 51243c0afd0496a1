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
    if (driver.free_stream_handles.empty())
      driver.free_stream_handles.push_back(driver.NewHandle());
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
    if (stream.capture.active()) return stream.capture.Invalidate(kCaptureUnsupported);
    *id = stream.timeline.id;
    return kSuccess;
  });
}

Result cuStreamGetCtx(StreamHandle handle, Context* context) {
  return ServeOnStream(Call::cuStreamGetCtx, handle, [&](Driver&, const StreamState& stream) {
    if (context == nullptr) return kInvalidValue;
    *context = ToOpaque(stream.context);
    return kSuccess;
  });
}

Result cuStreamQuery(StreamHandle handle) {
  return ServeOnStream(Call::cuStreamQuery, handle, [&](Driver& driver, StreamState& stream) {
    if (stream.capture.active()) return stream.capture.Invalidate(kCaptureUnsupported);
    const Clock& work = WorkOf(driver, stream);
    if (!driver.IsBatched(work)) return driver.Poll(work, stream.polls_left);
    driver.Flush(work);
    return kNotReady;
  });
}

Result cuStreamSynchronize(StreamHandle handle) {
  return ServeOnStream(Call::cuStreamSynchronize, handle, [&](Driver& driver, StreamState& stream) {
    if (stream.capture.active()) return stream.capture.Invalidate(kCaptureUnsupported);
    driver.Synchronize(WorkOf(driver, stream));
    return kSuccess;
  });
}

Result cuStreamWaitEvent(StreamHandle handle, EventHandle awaited, unsigned flags) {
  return ServeOnStream(Call::cuStreamWaitEvent, handle, [&](Driver& driver, StreamState& stream) {
    if (flags != 0) return kInvalidValue;
    return WithEvent(driver, awaited, [&](const EventState& event) {
      if (stream.capture.active() || event.capture.graph != nullptr) {
        return WaitInCapture(stream, event.capture);
      }
      driver.BeginCommand(stream);
      stream.timeline.clock.Join(event.clock);
      driver.EndCommand(stream);
      return kSuccess;
    });
  });
}

Result cuEventCreate(EventHandle* event, unsigned flags) {
  return Serve(Call::cuEventCreate, [&](Driver& driver) {
    if (event == nullptr || (flags & ~kEventFlags) != 0) return kInvalidValue;
    const Handle handle = driver.NewHandle();
    driver.events[handle] = {.context = driver.thread().current(),
                             .timed = (flags & kEventDisableTiming) == 0};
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
      event.capture = stream.capture.active() ? stream.capture : CapturePoint{};
      if (stream.capture.active()) return kSuccess;
      if (driver.config.wddm) driver.Enqueue(stream, {});  // The record is in the batch too.
      driver.BeginCommand(stream);
      event.clock = stream.timeline.clock;
      event.nanoseconds =
          std::max(event.clock.nanoseconds(), driver.scheduler.observed().nanoseconds());
      event.polls_left = -1;
      driver.EndCommand(stream);
      return kSuccess;
    });
  });
}

Result cuEventQuery(EventHandle handle) {
  return Serve(Call::cuEventQuery, [&](Driver& driver) {
    if (const Result error = CheckSafeInCaptures(driver)) return error;
    return WithEvent(driver, handle, [&](EventState& event) {
      if (event.capture.graph != nullptr) return event.capture.Invalidate(kCapturedEvent);
      return driver.Poll(event.clock, event.polls_left);
    });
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

Result cuEventElapsedTime(float* milliseconds, EventHandle start, EventHandle end) {
  return Serve(Call::cuEventElapsedTime, [&](Driver& driver) {
    if (milliseconds == nullptr) return kInvalidValue;
    if (const Result error = CheckSafeInCaptures(driver)) return error;
    const auto read = [&](EventHandle handle, double& nanoseconds) {
      return WithEvent(driver, handle, [&](EventState& event) {
        if (event.capture.graph != nullptr) return event.capture.Invalidate(kCapturedEvent);
        if (!event.timed || !event.nanoseconds) return kInvalidHandle;
        nanoseconds = static_cast<double>(*event.nanoseconds);
        return driver.Poll(event.clock, event.polls_left);
      });
    };
    double from = 0;
    double to = 0;
    if (const Result error = read(start, from)) return error;
    if (const Result error = read(end, to)) return error;
    *milliseconds = static_cast<float>((to - from) / 1e6);
    return kSuccess;
  });
}

}  // namespace libpager::sim
