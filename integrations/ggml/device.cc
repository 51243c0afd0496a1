#include "integrations/ggml/device.h"

#include <cstdlib>
#include <map>

#include "integrations/ggml/backend.h"
#include "integrations/ggml/model.h"

namespace libpager::ggml {
namespace {

ggml_backend_dev_t StockDevice(ggml_backend_dev_t ours) { return Device::Of(ours).stock(); }

ggml_backend_buffer_type_t StockType(ggml_backend_buffer_type_t ours) {
  return ggml_backend_dev_buffer_type(StockDevice(ours->device));
}

std::string BudgetSetting() {
  constexpr const char* kAround = " \t\r\n\"";
  const char* text = std::getenv("PAGER_BUDGET");
  std::string setting = text != nullptr ? text : "";
  setting.erase(0, setting.find_first_not_of(kAround));
  setting.erase(setting.find_last_not_of(kAround) + 1);
  return setting == "auto" ? "" : setting;
}

}  // namespace

Device::Device(ggml_backend_reg_t registry, size_t index, ggml_backend_dev_t stock, Vendor vendor)
    : index_(index),
      stock_(stock),
      vendor_(vendor),
      description_(std::string(ggml_backend_dev_description(stock)) + ", paged"),
      budget_(BudgetSetting()),
      handle_{.reg = registry, .context = this},
      buffer_type_{.device = &handle_} {
  LimitFor(uint64_t{1} << 40);  // A typing error is to stop the program before it loads a model.
  DescribeDevice();
  DescribeBufferType();
}

void Device::DescribeDevice() {
  using Face = ggml_backend_device_i;
  Face& face = handle_.iface;
  Forward<StockDevice, &Face::get_host_buffer_type, &Face::supports_op, &Face::offload_op,
          &Face::event_new, &Face::event_free, &Face::event_synchronize>(face, stock_->iface);
  face.get_name = [](ggml_backend_dev_t self) { return Of(self).name_.c_str(); };
  face.get_description = [](ggml_backend_dev_t self) { return Of(self).description_.c_str(); };
  face.get_type = [](ggml_backend_dev_t self) {
    const auto type = ggml_backend_dev_type(StockDevice(self));
    return type == GGML_BACKEND_DEVICE_TYPE_CPU ? GGML_BACKEND_DEVICE_TYPE_GPU : type;
  };
  face.get_memory = [](ggml_backend_dev_t self, size_t* free, size_t* total) {
    ggml_backend_dev_memory(StockDevice(self), free, total);
    const uint64_t paged = Guarded<uint64_t>(0, [&] { return Of(self).fit_.EndTrial(); });
    *free += paged;
    *total += paged;
  };
  face.get_props = [](ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
    ggml_backend_dev_get_props(StockDevice(self), properties);
    properties->name = ggml_backend_dev_name(self);
    properties->description = ggml_backend_dev_description(self);
    properties->type = ggml_backend_dev_type(self);
    properties->caps.buffer_from_host_ptr = true;
    [](auto& caps) {
      if constexpr (requires { caps.mmap_support; }) caps.mmap_support = true;
    }(properties->caps);
  };
  face.init_backend = [](ggml_backend_dev_t self, const char* options) {
    return Guarded<ggml_backend_t>(nullptr, [&] { return MakeBackend(Of(self), options); });
  };
  face.get_buffer_type = [](ggml_backend_dev_t self) {
    Of(self).needs_hint_ = false;
    return Of(self).buffer_type();
  };
  face.buffer_from_host_ptr = [](ggml_backend_dev_t self, void* start, size_t bytes, size_t) {
    return Guarded<ggml_backend_buffer_t>(nullptr,
                                          [&] { return Model::MapBuffer(Of(self), start, bytes); });
  };
  face.supports_buft = [](ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
    if (type->device == self) return true;
    // Or it would take the work of layers that are on the CPU, and llama.cpp choose other kernels.
    return Of(self).vendor_ != Vendor::kHost &&
           ggml_backend_dev_supports_buft(StockDevice(self), type);
  };
}

void Device::DescribeBufferType() {
  using Face = ggml_backend_buffer_type_i;
  Face& face = buffer_type_.iface;
  Forward<StockType, &Face::get_alignment, &Face::get_max_size>(face,
                                                                StockType(&buffer_type_)->iface);
  face.get_name = [](ggml_backend_buffer_type_t self) { return Of(self->device).name_.c_str(); };
  face.alloc_buffer = [](ggml_backend_buffer_type_t self, size_t bytes) {
    return Guarded<ggml_backend_buffer_t>(nullptr,
                                          [&] { return Of(self->device).Allocate(bytes); });
  };
  face.get_alloc_size = [](ggml_backend_buffer_type_t self, const ggml_tensor* tensor) -> size_t {
    const size_t bytes = ggml_backend_buft_get_alloc_size(StockType(self), tensor);
    return Guarded(bytes, [&] { return Of(self->device).fit_.Measure(*tensor, bytes); });
  };
}

// Weights give way to whatever ggml puts on this GPU, also where llama.cpp goes straight to the
// stock device, as it does for a vision projector.
void Device::WatchStockAllocations() {
  struct Watched {
    Device* device;
    decltype(ggml_backend_buffer_type_i::alloc_buffer) allocate;
  };
  static auto& watched = *new std::map<ggml_backend_buffer_type_t, Watched>;
  if (vendor_ == Vendor::kHost) return;
  ggml_backend_buffer_type_t type = StockType(&buffer_type_);
  watched[type] = {this, type->iface.alloc_buffer};
  type->iface.alloc_buffer = [](ggml_backend_buffer_type_t self, size_t bytes) {
    const Watched& one = watched.at(self);
    return Guarded<ggml_backend_buffer_t>(nullptr, [&] {
      if (one.device->needs_hint_.exchange(false))
        Say("nothing is paged on this GPU without -dev " + one.device->name_);
      if (one.device->has_pager_) one.device->pager_->MakeRoom(bytes);
      return one.allocate(self, bytes);
    });
  };
}

ggml_backend_buffer_t Device::Allocate(size_t bytes) {
  ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(StockType(&buffer_type_), bytes);
  if (buffer != nullptr && vendor_ == Vendor::kHost) buffer->buft = &buffer_type_;
  if (buffer != nullptr) return buffer;
  throw std::runtime_error(name_ + " has no room for " + InMiB(bytes) +
                           ". It pages only weights that are mapped, as they are by default; the "
                           "KV cache (-c) and the batch (-ub) must fit");
}

std::optional<uint64_t> Device::LimitFor(uint64_t model_bytes) const try {
  if (budget_.empty()) return {};
  return pager::ParseSize(budget_, model_bytes);
} catch (const pager::Error& error) {
  throw std::runtime_error(std::string("PAGER_BUDGET: ") + error.what());
}

FitAdvisor::Room Device::RoomFor(uint64_t model_bytes) const {
  size_t free = 0;
  size_t total = 0;
  ggml_backend_dev_memory(stock_, &free, &total);
  return {free, LimitFor(model_bytes).value_or(model_bytes)};
}

// Pages are not full, and a change of mind loads the experts again. So it begins with some to
// spare.
bool Device::HoldsAll() {
  const uint64_t needed = model_bytes_ + (holds_all_ ? 0 : model_bytes_ / 32);
  return holds_all_ = pager_ && pager_->Stats().budget_bytes >= needed;
}

pager::Pager& Device::Join(uint64_t bytes) {
  if (!pager_) {
    const std::string kind = vendor_ == Vendor::kCuda ? "cuda:" : "hip:";
    const std::string device = vendor_ == Vendor::kHost ? "host" : kind + std::to_string(index_);
    pager_.emplace(pager_options{.device = device.c_str(), .budget = PAGER_BUDGET_AUTO});
    has_pager_ = true;
  }
  // It is a cap: the KV cache and other programs still come first.
  if (const std::optional<uint64_t> limit = LimitWith(bytes)) {
    const uint64_t headroom = pager_->Stats().headroom_bytes;
    pager_->SetBudget(*limit);
    pager_->SetHeadroom(headroom);
  }
  model_bytes_ += bytes;
  return *pager_;
}

}  // namespace libpager::ggml
