#include "integrations/ggml/backend.h"

#include "integrations/ggml/model.h"
#include "integrations/ggml/runner.h"

namespace libpager::ggml {
namespace {

ggml_guid guid{0x6c, 0x69, 0x62, 0x70, 0x61, 0x67, 0x65, 0x72,
               0x9d, 0x41, 0x07, 0xe3, 0x5a, 0xb8, 0x2c, 0x16};

struct Backend {
  Backend(Device& device, ggml_backend_ptr made)
      : stock(std::move(made)), runner(device, stock.get()) {}
  ~Backend() { ggml_backend_synchronize(stock.get()); }

  const ggml_backend_ptr stock;
  Runner runner;
  ggml_backend handle{};
};

Backend& Of(ggml_backend_t handle) { return *static_cast<Backend*>(handle->context); }

ggml_backend_t Stock(ggml_backend_t any) { return any->guid == &guid ? Of(any).stock.get() : any; }

template <typename... Arguments>
void Set(const char* name, ggml_backend_t ours, Arguments... arguments) {
  ggml_backend_t stock = Stock(ours);
  void* setter =
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(stock->device), name);
  if (setter != nullptr)
    reinterpret_cast<void (*)(ggml_backend_t, Arguments...)>(setter)(stock, arguments...);
}

}  // namespace

ggml_backend_t MakeBackend(Device& device, const char* options) {
  // Now, while a failure still stops the program from starting.
  if (const std::shared_ptr<Model> model = Model::Latest(device)) {
    const std::scoped_lock lock(device.mutex());
    model->Open();
  }
  ggml_backend_ptr stock(ggml_backend_dev_init(device.stock(), options));
  if (stock == nullptr) return nullptr;
  auto* const backend = new Backend(device, std::move(stock));
  backend->handle = {.guid = &guid, .device = device.handle(), .context = backend};

  using Face = ggml_backend_i;
  Face& face = backend->handle.iface;
  Forward<Stock, &Face::set_tensor_async, &Face::get_tensor_async, &Face::set_tensor_2d_async,
          &Face::get_tensor_2d_async, &Face::synchronize, &Face::event_record, &Face::event_wait,
          &Face::graph_optimize>(face, backend->stock->iface);
  face.get_name = [](ggml_backend_t self) { return ggml_backend_dev_name(self->device); };
  face.free = [](ggml_backend_t self) { delete &Of(self); };
  face.cpy_tensor_async = [](ggml_backend_t from, ggml_backend_t self, const ggml_tensor* source,
                             ggml_tensor* target) {
    const auto copy = Stock(self)->iface.cpy_tensor_async;
    return copy != nullptr && copy(Stock(from), Stock(self), source, target);
  };
  face.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
    return Guarded(GGML_STATUS_FAILED, [&] { return Of(self).runner.Run(*graph); });
  };
  return &backend->handle;
}

void* FindSetter(const char* name) {
  static constexpr const char* kThreads = "ggml_backend_set_n_threads";
  static constexpr const char* kAbort = "ggml_backend_set_abort_callback";
  const ggml_backend_set_n_threads_t threads = [](auto... arguments) {
    Set(kThreads, arguments...);
  };
  const ggml_backend_set_abort_callback_t abort = [](auto... arguments) {
    Set(kAbort, arguments...);
  };
  if (name == std::string_view(kThreads)) return reinterpret_cast<void*>(threads);
  return name == std::string_view(kAbort) ? reinterpret_cast<void*>(abort) : nullptr;
}

}  // namespace libpager::ggml
