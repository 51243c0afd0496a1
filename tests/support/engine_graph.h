#pragma once

#include <functional>

#include "libpager/device/cuda_abi.h"

namespace libpager::test {

// A CUDA graph, as an engine would make and launch it, on whichever driver is loaded.
class EngineGraph {
 public:
  // Captures what `body` queues on `stream`, in the strictest mode.
  EngineGraph(void* stream, const std::function<void()>& body);
  ~EngineGraph();
  EngineGraph(const EngineGraph&) = delete;
  EngineGraph& operator=(const EngineGraph&) = delete;

  void Launch(void* stream) const;

 private:
  void* executable_ = nullptr;
};

}  // namespace libpager::test
