#pragma once

#include "libpager/transfer/recipe.h"

namespace libpager {

// Runs recipes into a graph that the caller is capturing, on side streams. Not thread-safe.
class GraphRunner {
 public:
  // A point in the graph. Not a Fence: an event of a capture may never be queried, nor its stream
  // asked for its id.
  using Node = size_t;

  explicit GraphRunner(Device& device) : device_(device), copies_(device), decodes_(device) {}
  ~GraphRunner();
  GraphRunner(const GraphRunner&) = delete;
  GraphRunner& operator=(const GraphRunner&) = delete;

  // Whether the CPU need not read any of it first.
  static bool CanRun(const Recipe& recipe);

  // The end of what is queued on a stream of the caller's. All else comes after the first.
  Node Record(Stream stream);
  // Overwrites the recipe's destination after `readers`, and its decoder's input after `decoded`.
  Node Run(Recipe recipe, std::span<const Node> readers, std::optional<Node> decoded = {});
  // Whatever kernels `work` queues on the stream that it is given.
  Node Run(std::span<const Node> after, absl::FunctionRef<void(Stream)> work);
  // Holds back a stream of the caller's until those results of Run are there.
  void HoldBack(Stream stream, std::span<const Node> results);

  bool has_run() const { return !joined_.empty(); }
  bool has_capture_ended() const { return has_run() && !device_.IsCapturing(joined_.front()); }

 private:
  void Await(Stream side, std::span<const Node> nodes);

  Device& device_;
  const OwnedStream copies_;
  const OwnedStream decodes_;
  std::vector<Stream> joined_;  // Those of the two that are part of the capture.
  std::vector<std::pair<Event, Stream>> nodes_;
};

}  // namespace libpager
