// A graph, as the commands that were captured and the dependencies among them.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "tests/sim/driver.h"

namespace libpager::sim {

class Driver;
struct StreamState;

// Queues one piece of work. Addresses are resolved anew at each launch.
using Command = std::function<Result(Driver&, StreamState&)>;

struct GraphState {
  struct Node {
    Command command;
    size_t branch;  // Nodes of one stream share it.
    std::set<size_t> after;
  };

  std::vector<Node> nodes;
  size_t branches = 1;
  bool invalidated = false;
  bool ended = false;
};

// Where a capturing stream, or an event recorded on one, stands.
struct CapturePoint {
  std::shared_ptr<GraphState> graph;
  size_t branch = 0;
  std::set<size_t> after;

  bool active() const { return graph != nullptr && !graph->ended; }
  Result Invalidate(Result error) const {
    graph->invalidated = true;
    return error;
  }
};

// Runs `command`, or adds it to the graph that the stream is capturing.
Result RunOrCapture(Driver& driver, StreamState& stream, Command command);
Result WaitInCapture(StreamState& stream, const CapturePoint& event);

// For the calls that a thread may not make while a capture in global mode is under way.
Result CheckSafeInCaptures(Driver& driver);

}  // namespace libpager::sim
