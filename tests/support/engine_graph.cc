#include "tests/support/engine_graph.h"

#include <absl/cleanup/cleanup.h>
#include <gtest/gtest.h>

#include "libpager/os/drivers.h"

namespace libpager::test {
namespace {

constexpr int kVersion = 11040;
constexpr int kCaptureModeGlobal = 0;

template <typename... Arguments>
void Call(const char* name, Arguments... arguments) {
  const auto find =
      reinterpret_cast<cuda::GetProcAddress>(CudaLibrary().Load().Require("cuGetProcAddress"));
  void* function = nullptr;
  ASSERT_EQ(find(name, &function, kVersion, 0), cuda::kSuccess) << name;
  EXPECT_EQ(reinterpret_cast<cuda::Result (*)(Arguments...)>(function)(arguments...),
            cuda::kSuccess)
      << name;
}

auto EnterPrimaryContext() {
  cuda::Context primary = nullptr;
  Call("cuDevicePrimaryCtxRetain", &primary, 0);
  Call("cuCtxPushCurrent", primary);
  return absl::MakeCleanup([] {
    cuda::Context popped = nullptr;
    Call("cuCtxPopCurrent", &popped);
    Call("cuDevicePrimaryCtxRelease", 0);
  });
}

}  // namespace

EngineGraph::EngineGraph(void* stream, const std::function<void()>& body) {
  const auto context = EnterPrimaryContext();
  void* graph = nullptr;
  Call("cuStreamBeginCapture", stream, kCaptureModeGlobal);
  EXPECT_NO_THROW(body());
  Call("cuStreamEndCapture", stream, &graph);
  Call("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
  Call("cuGraphDestroy", graph);
}

EngineGraph::~EngineGraph() {
  const auto context = EnterPrimaryContext();
  Call("cuGraphExecDestroy", executable_);
}

void EngineGraph::Launch(void* stream) const {
  const auto context = EnterPrimaryContext();
  Call("cuGraphLaunch", executable_, stream);
}

}  // namespace libpager::test
