#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "integrations/ggml/fit.h"
#include "pager/pager.hpp"

namespace libpager::ggml {

enum class Vendor { kHost, kCuda, kHip };

// PAGER0: a stock device, but for weights that are mapped from a file. Its other buffers are the
// stock device's own.
class Device {
 public:
  Device(ggml_backend_reg_t registry, size_t index, ggml_backend_dev_t stock, Vendor vendor);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  static Device& Of(ggml_backend_dev_t handle) { return *static_cast<Device*>(handle->context); }
  ggml_backend_dev_t handle() { return &handle_; }
  ggml_backend_buffer_type_t buffer_type() { return &buffer_type_; }
  ggml_backend_dev_t stock() const { return stock_; }
  const std::string& name() const { return name_; }
  Vendor vendor() const { return vendor_; }

  // Once, as the plug-in loads. It must never be destroyed from then on.
  void WatchStockAllocations();

  // Held to queue a graph, and to change, open or close a model. The rest needs it.
  std::mutex& mutex() { return mutex_; }
  // For a model of that size that opens. The first makes the pager.
  pager::Pager& Join(uint64_t bytes);
  void Leave(uint64_t bytes) { model_bytes_ -= bytes; }
  uint64_t peak_bytes() const { return pager_->Stats().peak_device_bytes; }
  // Whether the budget holds every open model whole.
  bool HoldsAll();
  // What PAGER_BUDGET gives the models that are open, and one more of that size.
  std::optional<uint64_t> LimitWith(uint64_t bytes) const { return LimitFor(model_bytes_ + bytes); }

 private:
  void DescribeDevice();
  void DescribeBufferType();
  ggml_backend_buffer_t Allocate(size_t bytes);
  std::optional<uint64_t> LimitFor(uint64_t model_bytes) const;
  FitAdvisor::Room RoomFor(uint64_t model_bytes) const;

  const size_t index_;
  ggml_backend_device* const stock_;
  const Vendor vendor_;
  const std::string name_ = "PAGER" + std::to_string(index_);
  const std::string description_;
  const std::string budget_;
  ggml_backend_device handle_;
  ggml_backend_buffer_type buffer_type_;
  FitAdvisor fit_{[this](uint64_t bytes) { return RoomFor(bytes); }};

  std::mutex mutex_;
  std::optional<pager::Pager> pager_;
  std::atomic<bool> has_pager_ = false;  // For allocations, which take no turn.
  std::atomic<bool> needs_hint_ = true;  // Until llama.cpp has chosen this device, or passed it by.
  uint64_t model_bytes_ = 0;
  bool holds_all_ = false;
};

}  // namespace libpager::ggml
