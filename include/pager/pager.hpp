// libpager for C++: owning handles over pager.h, alloc.h and experts.h, which state the contract of
// each call. Failures are thrown as pager::Error. Destroy leases, graphs and experts before their
// vbar, and vbars before their pager.
#ifndef PAGER_PAGER_HPP_
#define PAGER_PAGER_HPP_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "pager/alloc.h"
#include "pager/experts.h"
#include "pager/pager.h"

namespace pager {

class Error : public std::runtime_error {
 public:
  Error(pager_status status, const char* message) : std::runtime_error(message), status_(status) {}
  pager_status status() const noexcept { return status_; }

 private:
  pager_status status_;
};

namespace detail {

inline void Check(pager_status status) {
  if (status != PAGER_OK) throw Error(status, pager_error_message());
}

// A destructor cannot report a failure, so what cannot be closed stays open, which is safe.
template <auto Close>
struct Closer {
  template <typename Handle>
  void operator()(Handle* handle) const noexcept {
    Close(handle);
  }
};

template <typename Struct, typename Get, typename... Arguments>
Struct Fetch(Get get, Arguments... arguments) {
  Struct result{};
  result.struct_size = sizeof result;
  Check(get(arguments..., &result));
  return result;
}

template <typename Handle, typename Open, typename... Arguments>
Handle* Make(Open open, Arguments... arguments) {
  Handle* handle = nullptr;
  Check(open(arguments..., &handle));
  return handle;
}

}  // namespace detail

inline uint64_t ParseSize(const std::string& text, uint64_t whole = 0) {
  uint64_t bytes = 0;
  detail::Check(pager_parse_size(text.c_str(), whole, &bytes));
  return bytes;
}

inline double ParseRate(const std::string& text) {
  double bytes_per_second = 0;
  detail::Check(pager_parse_rate(text.c_str(), &bytes_per_second));
  return bytes_per_second;
}

inline double ParseDuration(const std::string& text) {
  double seconds = 0;
  detail::Check(pager_parse_duration(text.c_str(), &seconds));
  return seconds;
}

struct TensorIndex {
  uint32_t tensor = 0;
  uint32_t weight = 0;
};

class Model {
 public:
  Model() : handle_(detail::Make<pager_model>(pager_model_create)) {}
  explicit Model(const std::string& path)
      : handle_(detail::Make<pager_model>(pager_model_open, path.c_str())) {}

  // Sets `struct_size` for you.
  TensorIndex Add(pager_tensor tensor) {
    tensor.struct_size = sizeof tensor;
    TensorIndex index;
    detail::Check(pager_model_add_tensor(get(), &tensor, &index.tensor, &index.weight));
    return index;
  }
  void SetOrder(std::span<const uint32_t> weights) {
    detail::Check(pager_model_set_order(get(), weights.data(), weights.size()));
  }

  pager_model_info Info() const {
    return detail::Fetch<pager_model_info>(pager_model_get_info, get());
  }
  std::vector<std::string> Warnings() const {
    std::vector<std::string> lines;
    while (const char* line = pager_model_warning(get(), lines.size())) lines.emplace_back(line);
    return lines;
  }
  void CheckFiles() const { detail::Check(pager_model_check_files(get())); }
  pager_tensor Tensor(uint32_t index) const {
    return detail::Fetch<pager_tensor>(pager_model_get_tensor, get(), index);
  }
  pager_weight Weight(uint32_t index) const {
    return detail::Fetch<pager_weight>(pager_model_get_weight, get(), index);
  }
  TensorIndex Find(const std::string& name) const {
    TensorIndex index;
    detail::Check(pager_model_find_tensor(get(), name.c_str(), &index.tensor, &index.weight));
    return index;
  }

  pager_model* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_model, detail::Closer<pager_model_destroy>> handle_;
};

class Plan {
 public:
  // Sets `struct_size` for you: Plan({model}, {.memory = &budget, .device_count = 1}).
  Plan(const std::vector<std::reference_wrapper<const Model>>& models, pager_plan_options options) {
    options.struct_size = sizeof options;
    std::vector<const pager_model*> handles;
    handles.reserve(models.size());
    for (const Model& model : models) handles.push_back(model.get());
    handle_.reset(
        detail::Make<pager_plan>(pager_plan_create, handles.data(), handles.size(), &options));
  }

  pager_forecast Forecast() const {
    return detail::Fetch<pager_forecast>(pager_plan_get_forecast, get());
  }
  std::string Json() const { return pager_plan_json(get()); }

  pager_plan* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_plan, detail::Closer<pager_plan_destroy>> handle_;
};

class Pager {
 public:
  // Sets `struct_size` for you.
  explicit Pager(pager_options options) {
    options.struct_size = sizeof options;
    handle_.reset(detail::Make<pager_t>(pager_create, &options));
  }

  std::string Device() const { return pager_device(get()); }
  std::string MemoryPath() const { return pager_memory_path(get()); }
  void SetBudget(uint64_t budget) { detail::Check(pager_set_budget(get(), budget)); }
  void SetHeadroom(uint64_t headroom) { detail::Check(pager_set_headroom(get(), headroom)); }
  void MakeRoom(uint64_t bytes) { detail::Check(pager_make_room(get(), bytes)); }
  pager_stats Stats() const { return detail::Fetch<pager_stats>(pager_get_stats, get()); }

  // A free names its stream, so it is no job for a destructor.
  void* Allocate(uint64_t bytes, void* stream = nullptr) {
    return detail::Make<void>(pager_alloc, get(), bytes, stream);
  }
  void Free(void* address, void* stream = nullptr) {
    detail::Check(pager_free(get(), address, stream));
  }
  void Trim() { detail::Check(pager_trim(get())); }
  void SetDefault() { detail::Check(pager_set_default(get())); }

  pager_t* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_t, detail::Closer<pager_destroy>> handle_;
};

// Unpins when it is destroyed. Call Unpin() to hear of a failure.
class [[nodiscard]] Lease {
 public:
  Lease() = default;
  explicit Lease(pager_lease* lease) noexcept : handle_(lease) {}

  template <typename T = const void>
  T* Address(uint32_t tensor) const {
    return static_cast<T*>(detail::Make<void>(pager_lease_address, get(), tensor));
  }

  // Of a lease of Experts.
  pager_bank Bank(uint32_t index) const {
    return detail::Fetch<pager_bank>(pager_lease_bank, get(), index);
  }

  void Unpin() { End(pager_unpin(get())); }
  void UnpinAfter(void* event) { End(pager_unpin_after(get(), event)); }

  pager_lease* get() const noexcept { return handle_.get(); }

 private:
  void End(pager_status status) {
    if (status == PAGER_OK || status == PAGER_ERROR_DEVICE_LOST ||
        status == PAGER_ERROR_WRONG_BYTES) {
      [[maybe_unused]] const pager_lease* ended = handle_.release();
    }
    detail::Check(status);
  }

  std::unique_ptr<pager_lease, detail::Closer<pager_unpin>> handle_;
};

class Vbar {
 public:
  Vbar(Pager& pager, const Model& model)
      : handle_(detail::Make<pager_vbar>(pager_vbar_open, pager.get(), model.get())) {}

  Lease Pin(uint32_t weight, void* stream = nullptr, uint32_t flags = 0) {
    return Pin(std::span<const uint32_t>(&weight, 1), stream, flags);
  }
  Lease Pin(std::span<const uint32_t> weights, void* stream = nullptr, uint32_t flags = 0) {
    return Lease(
        detail::Make<pager_lease>(pager_pin, get(), weights.data(), weights.size(), stream, flags));
  }
  Lease PinRanges(std::span<const pager_range> ranges, void* stream = nullptr, uint32_t flags = 0) {
    return Lease(detail::Make<pager_lease>(pager_pin_ranges, get(), ranges.data(), ranges.size(),
                                           stream, flags));
  }

  void SetPriority(int32_t priority) { detail::Check(pager_vbar_set_priority(get(), priority)); }
  void SetRows(uint32_t weight, uint64_t rows) {
    detail::Check(pager_vbar_set_rows(get(), weight, rows));
  }
  void Load() { detail::Check(pager_vbar_load(get())); }
  void CheckFiles() { detail::Check(pager_vbar_check_files(get())); }
  void Unload() { detail::Check(pager_vbar_unload(get())); }
  void SetEdit(std::span<const uint32_t> tensors, pager_edit_fn edit, void* user = nullptr) {
    detail::Check(pager_vbar_set_edit(get(), tensors.data(), tensors.size(), edit, user));
  }
  void Revert() { detail::Check(pager_vbar_revert(get())); }
  void Revert(std::span<const uint32_t> tensors) {
    detail::Check(pager_vbar_revert_tensors(get(), tensors.data(), tensors.size()));
  }
  pager_stats Stats() const { return detail::Fetch<pager_stats>(pager_vbar_get_stats, get()); }

  // What the destructor does, but a failure is thrown and leaves the vbar open.
  void Close() {
    detail::Check(pager_vbar_close(get()));
    [[maybe_unused]] const pager_vbar* closed = handle_.release();
  }

  pager_vbar* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_vbar, detail::Closer<pager_vbar_close>> handle_;
};

class Experts {
 public:
  // Sets `struct_size` for you.
  Experts(Vbar& vbar, pager_experts_options options) {
    options.struct_size = sizeof options;
    handle_.reset(detail::Make<pager_experts>(pager_experts_open, vbar.get(), &options));
  }

  Lease Pin(uint32_t layer, const int32_t* ids, int32_t* slots, size_t count, void* stream) {
    return Lease(
        detail::Make<pager_lease>(pager_pin_experts, get(), layer, ids, slots, count, stream, 0U));
  }
  Lease Pin(uint32_t layer, const int64_t* ids, int64_t* slots, size_t count, void* stream) {
    return Lease(detail::Make<pager_lease>(pager_pin_experts, get(), layer, ids, slots, count,
                                           stream, PAGER_EXPERTS_INT64));
  }
  Lease PinStacks(uint32_t layer, const int32_t* ids, size_t count, void* stream) {
    return Lease(
        detail::Make<pager_lease>(pager_pin_expert_stacks, get(), layer, ids, count, stream, 0U));
  }
  Lease PinStacks(uint32_t layer, const int64_t* ids, size_t count, void* stream) {
    return Lease(detail::Make<pager_lease>(pager_pin_expert_stacks, get(), layer, ids, count,
                                           stream, PAGER_EXPERTS_INT64));
  }
  void Load() { detail::Check(pager_experts_load(get())); }
  void Check() { detail::Check(pager_experts_check(get())); }
  pager_experts_stats Stats() const {
    return detail::Fetch<pager_experts_stats>(pager_experts_get_stats, get());
  }

  pager_experts* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_experts, detail::Closer<pager_experts_close>> handle_;
};

// Opens a capture scope.
class Graph {
 public:
  explicit Graph(Vbar& vbar)
      : handle_(detail::Make<pager_graph>(pager_capture_begin, vbar.get())) {}

  void EndCapture() { detail::Check(pager_capture_end(get())); }
  Lease Pin(void* stream) {
    return Lease(detail::Make<pager_lease>(pager_pin_graph, get(), stream));
  }

  pager_graph* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_graph, detail::Closer<pager_graph_destroy>> handle_;
};

}  // namespace pager

#endif  // PAGER_PAGER_HPP_
