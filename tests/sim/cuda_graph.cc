// Stream capture and graphs.
#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

constexpr int kCaptureModeGlobal = 0;

bool AllNodesPrecede(const GraphState& graph, std::set<size_t> reached) {
  for (size_t node = graph.nodes.size(); node-- > 0;) {
    if (!reached.contains(node)) return false;
    reached.insert(graph.nodes[node].after.begin(), graph.nodes[node].after.end());
  }
  return true;
}

Result Launch(Driver& driver, const GraphState& graph, StreamState& stream) {
  driver.BeginCommand(stream);
  std::vector<StreamState> branches;
  branches.reserve(graph.branches);
  while (branches.size() < graph.branches) {
    branches.push_back(driver.NewStream(stream.context, StreamState::Kind::kNonBlocking));
    branches.back().timeline.clock = stream.timeline.clock;
  }
  std::vector<Clock> ends;
  for (const auto& [command, index, after] : graph.nodes) {
    StreamState& branch = branches[index];
    for (const size_t earlier : after) branch.timeline.clock.Join(ends[earlier]);
    if (const Result error = command(driver, branch)) return error;
    ends.push_back(branch.timeline.clock);
  }
  for (const StreamState& branch : branches) stream.timeline.clock.Join(branch.timeline.clock);
  driver.EndCommand(stream);
  return kSuccess;
}

template <typename Body>
Result WithGraph(Driver& driver, void* handle, Body body) {
  const auto found = driver.graphs.find(FromOpaque(handle));
  if (found == driver.graphs.end()) return driver.ReportStale("graph", FromOpaque(handle));
  return body(found->second);
}

void* AddGraph(Driver& driver, std::shared_ptr<const GraphState> graph) {
  const Handle handle = driver.NewHandle();
  driver.graphs[handle] = std::move(graph);
  return ToOpaque(handle);
}

Result DestroyGraph(Call call, void* graph) {
  return Serve(call, [&](Driver& driver) {
    const Handle handle = FromOpaque(graph);
    return driver.graphs.erase(handle) == 0 ? driver.ReportStale("graph", handle) : kSuccess;
  });
}

}  // namespace

Result RunOrCapture(Driver& driver, StreamState& stream, Command command) {
  CapturePoint& point = stream.capture;
  if (!point.active()) return command(driver, stream);
  if (point.graph->invalidated) return kCaptureInvalidated;
  point.graph->nodes.push_back({std::move(command), point.branch, std::move(point.after)});
  point.after = {point.graph->nodes.size() - 1};
  return kSuccess;
}

Result WaitInCapture(StreamState& stream, const CapturePoint& event) {
  CapturePoint& point = stream.capture;
  if (!point.active()) {
    if (!event.active()) return kInvalidValue;
    point = {event.graph, event.graph->branches++};
  }
  if (event.graph != point.graph) return point.Invalidate(kCaptureIsolation);
  point.after.insert(event.after.begin(), event.after.end());
  return kSuccess;
}

Result CheckSafeInCaptures(Driver& driver) {
  if (driver.thread().capture_mode == kCaptureModeRelaxed) return kSuccess;
  const std::shared_ptr<GraphState> graph = driver.global_capture.lock();
  if (graph == nullptr || graph->ended) return kSuccess;
  graph->invalidated = true;
  return kCaptureUnsupported;
}

Result cuStreamBeginCapture(StreamHandle handle, int mode) {
  return ServeOnStream(Call::cuStreamBeginCapture, handle,
                       [&](Driver& driver, StreamState& stream) {
                         if (mode < 0 || mode > kCaptureModeRelaxed) return kInvalidValue;
                         if (stream.kind == StreamState::Kind::kLegacy) return kCaptureUnsupported;
                         if (stream.capture.active()) return kIllegalState;
                         stream.capture = {std::make_shared<GraphState>()};
                         if (mode == kCaptureModeGlobal)
                           driver.global_capture = stream.capture.graph;
                         return kSuccess;
                       });
}

Result cuStreamEndCapture(StreamHandle handle, void** graph) {
  return ServeOnStream(Call::cuStreamEndCapture, handle, [&](Driver& driver, StreamState& stream) {
    const CapturePoint& point = stream.capture;
    if (!point.active() || point.branch != 0) return kIllegalState;
    point.graph->ended = true;
    if (graph != nullptr) *graph = nullptr;
    if (point.graph->invalidated) return kCaptureInvalidated;
    if (!AllNodesPrecede(*point.graph, point.after)) return kCaptureUnjoined;
    if (graph != nullptr) *graph = AddGraph(driver, point.graph);
    return kSuccess;
  });
}

Result cuStreamIsCapturing(StreamHandle handle, int* status) {
  return ServeOnStream(Call::cuStreamIsCapturing, handle, [&](Driver&, StreamState& stream) {
    if (status == nullptr) return kInvalidValue;
    *status = stream.capture.active() ? kCaptureStatusActive : kCaptureStatusNone;
    return kSuccess;
  });
}

Result cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long flags) {
  return Serve(Call::cuGraphInstantiateWithFlags, [&](Driver& driver) {
    if (executable == nullptr || flags != 0) return kInvalidValue;
    return WithGraph(driver, graph, [&](const std::shared_ptr<const GraphState>& found) {
      *executable = AddGraph(driver, found);
      return kSuccess;
    });
  });
}

Result cuGraphLaunch(void* executable, StreamHandle handle) {
  return ServeOnStream(Call::cuGraphLaunch, handle, [&](Driver& driver, StreamState& stream) {
    if (stream.capture.active()) return stream.capture.Invalidate(kCaptureUnsupported);
    return WithGraph(driver, executable, [&](const std::shared_ptr<const GraphState>& found) {
      return Launch(driver, *found, stream);
    });
  });
}

Result cuGraphExecDestroy(void* executable) {
  return DestroyGraph(Call::cuGraphExecDestroy, executable);
}

Result cuGraphDestroy(void* graph) { return DestroyGraph(Call::cuGraphDestroy, graph); }

}  // namespace libpager::sim
