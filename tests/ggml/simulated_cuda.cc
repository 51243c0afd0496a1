// ggml's CUDA or ROCm back end, on the simulated GPU. It then loads $PAGER_TEST_PLUGIN.
//
// Its own buffers are pinned memory, and the CPU's kernels do its work. What lies on the device it
// first copies on its stream, where the simulated GPU judges the order. It insists on what ggml's
// real back end assumes.
#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <string_view>
#include <vector>

extern "C" {
int hipInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxSetCurrent(void* context);
int cuMemGetInfo_v2(size_t* free, size_t* total);
int cuMemAlloc_v2(void** address, size_t bytes);
int cuMemFree_v2(void* address);
int cuMemHostAlloc(void** address, size_t bytes, unsigned flags);
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream);
int cuStreamCreate(void** stream, unsigned flags);
int cuStreamSynchronize(void* stream);
int cuStreamWaitEvent(void* stream, void* event, unsigned flags);
int cuEventCreate(void** event, unsigned flags);
int cuEventRecord(void* event, void* stream);
}

namespace {

constexpr int64_t kRowPadding = 512;

ggml_backend_reg registry;
ggml_backend_device device{.reg = &registry};
ggml_backend_buffer_type type{.device = &device};
ggml_guid guid{1};

void Check(int result) { GGML_ASSERT(result == 0); }

void UseDevice() {
  static void* const context = [] {
    void* made = nullptr;
    Check(hipInit(0));  // Which calls cuInit, and links this to HIP, as ggml's ROCm build is.
    Check(cuDevicePrimaryCtxRetain(&made, 0));
    return made;
  }();
  Check(cuCtxSetCurrent(context));
}

ggml_backend_dev_t Cpu() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

size_t PaddedBytes(ggml_backend_buffer_type_t /*type*/, const ggml_tensor* tensor) {
  const int64_t lacking = ggml_is_quantized(tensor->type) ? -tensor->ne[0] & (kRowPadding - 1) : 0;
  return ggml_nbytes(tensor) + ggml_row_size(tensor->type, lacking);
}

// It takes as much of the device, so that free memory falls as it would.
ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t /*type*/, size_t bytes) {
  static std::map<ggml_backend_buffer_t, void*> shadows;
  UseDevice();
  void* shadow = nullptr;
  void* memory = nullptr;
  if (cuMemAlloc_v2(&shadow, bytes) != 0) return nullptr;
  Check(cuMemHostAlloc(&memory, bytes, 0));
  ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, bytes);
  buffer->buft = &type;
  buffer->iface.free_buffer = [](ggml_backend_buffer_t self) {
    Check(cuMemFree_v2(shadows[self]));
  };
  shadows[buffer] = shadow;
  return buffer;
}

class Backend {
 public:
  Backend() {
    UseDevice();
    Check(cuStreamCreate(&stream_, 1));
  }

  static Backend& Of(ggml_backend_t handle) { return *static_cast<Backend*>(handle->context); }
  void* stream() const { return stream_; }

  void Compute(const ggml_cgraph& graph) {
    UseDevice();
    const std::span nodes(graph.nodes, graph.n_nodes);
    RequireNoMoveUnderOneUid(graph.uid, nodes);
    for (ggml_tensor* node : nodes) {
      if (ggml_op_is_empty(node->op) || ggml_is_empty(node)) continue;
      if (node->op == GGML_OP_GLU) RequireFusable(*node, nodes);
      ComputeOne(*node);
    }
  }

 private:
  void RequireNoMoveUnderOneUid(uint64_t uid, std::span<ggml_tensor*> nodes) {
    std::vector<std::pair<void*, int64_t>> sources;
    for (const ggml_tensor* node : nodes) {
      for (const ggml_tensor* source : node->src) {
        if (source != nullptr) sources.emplace_back(source->data, ggml_nelements(source));
      }
    }
    GGML_ASSERT(uid == 0 || launches_.try_emplace(uid, sources).first->second == sources);
  }

  static void RequireFusable(const ggml_tensor& glu, std::span<ggml_tensor*> nodes) {
    const auto product_of = [](const ggml_tensor* node) {
      const ggml_tensor* product =
          node != nullptr && node->op == GGML_OP_ADD_ID ? node->src[0] : node;
      if (product != node)
        GGML_ASSERT(product->op != GGML_OP_MUL_MAT_ID || product->src[2] == node->src[2]);
      const ggml_op op = product != nullptr ? product->op : GGML_OP_NONE;
      return op == GGML_OP_MUL_MAT || op == GGML_OP_MUL_MAT_ID ? product : nullptr;
    };
    const ggml_tensor* gate = product_of(glu.src[0]);
    const ggml_tensor* up = product_of(glu.src[1]);
    if (gate == nullptr || up == nullptr) return;
    GGML_ASSERT(std::ranges::count(nodes, gate) == 1 && std::ranges::count(nodes, up) == 1);
    GGML_ASSERT(gate->src[2] == up->src[2]);
    GGML_ASSERT(gate->src[0]->type != up->src[0]->type ||
                ggml_are_same_stride(gate->src[0], up->src[0]));
  }

  void ComputeOne(ggml_tensor node) {
    std::deque<ggml_tensor> sources;
    std::deque<std::vector<char>> copies;
    Check(cuStreamSynchronize(stream_));
    for (ggml_tensor*& source : node.src) {
      if (source == nullptr) continue;
      GGML_ASSERT(source->buffer->buft == &type);
      const char* base = static_cast<char*>(ggml_backend_buffer_get_base(source->buffer));
      if (source->data >= base && source->data < base + source->buffer->size) continue;
      GGML_ASSERT(source->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
      GGML_ASSERT(source->nb[2] % ggml_type_size(source->type) == 0);
      std::vector<char>& copy = copies.emplace_back(PaddedBytes(&type, source));
      Check(cuMemcpyDtoHAsync_v2(copy.data(), source->data, copy.size(), stream_));
      source = &sources.emplace_back(*source);
      source->data = copy.data();
    }
    Check(cuStreamSynchronize(stream_));
    if (node.op == GGML_OP_MUL_MAT_ID) RequireNumbersPastEachExpert(*node.src[0], *node.src[2]);
    ggml_tensor* only = &node;
    ggml_cgraph graph{.n_nodes = 1, .nodes = &only};
    GGML_ASSERT(ggml_backend_graph_compute(cpu_, &graph) == GGML_STATUS_SUCCESS);
  }

  static void RequireNumbersPastEachExpert(const ggml_tensor& stack, const ggml_tensor& ids) {
    const size_t padding = PaddedBytes(&type, &stack) - ggml_nbytes(&stack);
    for (const int32_t id : std::span(static_cast<const int32_t*>(ids.data), ids.ne[0])) {
      const char* end =
          static_cast<char*>(stack.data) + id * stack.nb[2] + stack.ne[1] * stack.nb[1];
      GGML_ASSERT(padding == 0 || id + 1 == stack.ne[2] ||
                  ggml_validate_row_data(stack.type, end, padding));
    }
  }

  void* stream_ = nullptr;
  ggml_backend_t cpu_ = [] {
    ggml_backend_t cpu = ggml_backend_dev_init(Cpu(), nullptr);
    reinterpret_cast<ggml_backend_set_n_threads_t>(
        ggml_backend_reg_get_proc_address(Cpu()->reg, "ggml_backend_set_n_threads"))(cpu, 1);
    return cpu;
  }();
  std::map<uint64_t, std::vector<std::pair<void*, int64_t>>> launches_;
};

ggml_backend_t MakeBackend(ggml_backend_dev_t /*device*/, const char* /*options*/) {
  ggml_backend_i face{};
  face.get_name = [](ggml_backend_t) { return "CUDA0"; };
  face.free = [](ggml_backend_t self) { delete &Backend::Of(self); };
  face.synchronize = [](ggml_backend_t self) {
    Check(cuStreamSynchronize(Backend::Of(self).stream()));
  };
  face.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
    Backend::Of(self).Compute(*graph);
    return GGML_STATUS_SUCCESS;
  };
  face.event_record = [](ggml_backend_t self, ggml_backend_event_t event) {
    Check(cuEventRecord(event->context, Backend::Of(self).stream()));
  };
  face.event_wait = [](ggml_backend_t self, ggml_backend_event_t event) {
    Check(cuStreamWaitEvent(Backend::Of(self).stream(), event->context, 0));
  };
  return new ggml_backend{&guid, face, &device, new Backend};
}

// The simulated HIP runtime's handles are CUDA's.
const char* NameOfVendor(ggml_backend_reg_t /*registry*/) {
  const char* profile = std::getenv("PAGER_SIM_PROFILE");
  return profile != nullptr && std::string_view(profile).starts_with("rocm") ? "ROCm" : "CUDA";
}

void Register() {
  type.iface.get_name = [](ggml_backend_buffer_type_t) { return "CUDA0"; };
  type.iface.alloc_buffer = Allocate;
  type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return size_t{128}; };
  type.iface.get_alloc_size = PaddedBytes;

  ggml_backend_device_i& face = device.iface;
  face.get_name = face.get_description = [](ggml_backend_dev_t) { return "CUDA0"; };
  face.get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) {
    UseDevice();
    Check(cuMemGetInfo_v2(free, total));
  };
  face.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  face.get_props = [](ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
    *properties = {.name = "CUDA0",
                   .description = "CUDA0",
                   .type = GGML_BACKEND_DEVICE_TYPE_GPU,
                   .device_id = "0000:01:00.0"};
    ggml_backend_dev_memory(self, &properties->memory_free, &properties->memory_total);
  };
  face.init_backend = MakeBackend;
  face.get_buffer_type = [](ggml_backend_dev_t) { return &type; };
  face.supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) {
    return ggml_backend_dev_supports_op(Cpu(), node);
  };
  face.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t one) {
    return one == &type;
  };
  face.event_new = [](ggml_backend_dev_t self) {
    UseDevice();
    auto* event = new ggml_backend_event{self};
    Check(cuEventCreate(&event->context, 2));
    return event;
  };
  face.event_free = [](ggml_backend_dev_t, ggml_backend_event_t event) { delete event; };

  registry = {GGML_BACKEND_API_VERSION,
              {NameOfVendor, [](ggml_backend_reg_t) { return size_t{1}; },
               [](ggml_backend_reg_t, size_t) { return &device; }}};
  ggml_backend_register(&registry);
}

}  // namespace

extern "C" ggml_backend_reg_t ggml_backend_init() {
  if (registry.api_version == 0) Register();
  void* plugin = dlopen(std::getenv("PAGER_TEST_PLUGIN"), RTLD_NOW);
  GGML_ASSERT(plugin != nullptr);
  return reinterpret_cast<ggml_backend_init_t>(dlsym(plugin, "ggml_backend_init"))();
}
