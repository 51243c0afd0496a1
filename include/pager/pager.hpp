/// @file
/// libpager for C++: classes that own the handles of pager.h, alloc.h and experts.h, which state
/// the contract of each call. The classes can be moved and not copied. Failures are thrown as
/// pager::Error.
///
/// Destroy leases, graphs and experts before their vbar, and vbars before their pager. A destructor
/// cannot report a failure, so a handle that it cannot close stays open.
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

/// Everything of the C++ interface.
namespace pager {

/// What a failed call throws. `what()` is the line that pager_error_message() gave.
class Error : public std::runtime_error {
 public:
  /// Copies the message.
  Error(pager_status status, const char* message) : std::runtime_error(message), status_(status) {}
  /// The status that the C function returned.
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

/// Returns the bytes of a size such as "8GiB"; see pager_parse_size().
inline uint64_t ParseSize(const std::string& text, uint64_t whole = 0) {
  uint64_t bytes = 0;
  detail::Check(pager_parse_size(text.c_str(), whole, &bytes));
  return bytes;
}

/// Returns the bytes a second of a rate such as "25GB/s"; see pager_parse_rate().
inline double ParseRate(const std::string& text) {
  double bytes_per_second = 0;
  detail::Check(pager_parse_rate(text.c_str(), &bytes_per_second));
  return bytes_per_second;
}

/// Returns the seconds of a time such as "100ms"; see pager_parse_duration().
inline double ParseDuration(const std::string& text) {
  double seconds = 0;
  detail::Check(pager_parse_duration(text.c_str(), &seconds));
  return seconds;
}

/// The numbers by which a model knows a tensor.
struct TensorIndex {
  /// The tensor's own number, for Lease::Address().
  uint32_t tensor = 0;
  /// The number of its weight, for Vbar::Pin().
  uint32_t weight = 0;
};

/// Owns a #pager_model: a list of tensors, and of where their bytes come from.
class Model {
 public:
  /// Makes an empty model; see pager_model_create().
  Model() : handle_(detail::Make<pager_model>(pager_model_create)) {}
  /// Reads the headers of a model's files; see pager_model_open().
  explicit Model(const std::string& path)
      : handle_(detail::Make<pager_model>(pager_model_open, path.c_str())) {}

  /// Declares a tensor; see pager_model_add_tensor(). It sets `struct_size` for you.
  TensorIndex Add(pager_tensor tensor) {
    tensor.struct_size = sizeof tensor;
    TensorIndex index;
    detail::Check(pager_model_add_tensor(get(), &tensor, &index.tensor, &index.weight));
    return index;
  }
  /// Declares the weights that one step pins, in order; see pager_model_set_order().
  void SetOrder(std::span<const uint32_t> weights) {
    detail::Check(pager_model_set_order(get(), weights.data(), weights.size()));
  }

  /// Returns the model's totals.
  pager_model_info Info() const {
    return detail::Fetch<pager_model_info>(pager_model_get_info, get());
  }
  /// Returns what was odd in the model's files; see pager_model_warning().
  std::vector<std::string> Warnings() const {
    std::vector<std::string> lines;
    while (const char* line = pager_model_warning(get(), lines.size())) lines.emplace_back(line);
    return lines;
  }
  /// Throws if one of its files has changed; see pager_model_check_files().
  void CheckFiles() const { detail::Check(pager_model_check_files(get())); }
  /// Returns a tensor by its number; see pager_model_get_tensor().
  pager_tensor Tensor(uint32_t index) const {
    return detail::Fetch<pager_tensor>(pager_model_get_tensor, get(), index);
  }
  /// Returns a weight by its number; see pager_model_get_weight().
  pager_weight Weight(uint32_t index) const {
    return detail::Fetch<pager_weight>(pager_model_get_weight, get(), index);
  }
  /// Finds a tensor by name, and throws if there is none.
  TensorIndex Find(const std::string& name) const {
    TensorIndex index;
    detail::Check(pager_model_find_tensor(get(), name.c_str(), &index.tensor, &index.weight));
    return index;
  }

  /// The C handle, which this object still owns.
  pager_model* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_model, detail::Closer<pager_model_destroy>> handle_;
};

/// Owns a #pager_plan: a prediction of how models would run.
class Plan {
 public:
  /// Makes the prediction; see pager_plan_create(). It sets `struct_size` for you. For example:
  /// `Plan({model}, {.memory = &budget, .device_count = 1})`.
  Plan(const std::vector<std::reference_wrapper<const Model>>& models, pager_plan_options options) {
    options.struct_size = sizeof options;
    std::vector<const pager_model*> handles;
    handles.reserve(models.size());
    for (const Model& model : models) handles.push_back(model.get());
    handle_.reset(
        detail::Make<pager_plan>(pager_plan_create, handles.data(), handles.size(), &options));
  }

  /// Returns the main figures.
  pager_forecast Forecast() const {
    return detail::Fetch<pager_forecast>(pager_plan_get_forecast, get());
  }
  /// Returns the whole plan; see pager_plan_json().
  std::string Json() const { return pager_plan_json(get()); }

  /// The C handle, which this object still owns.
  pager_plan* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_plan, detail::Closer<pager_plan_destroy>> handle_;
};

/// Owns a #pager_t: one device, and one budget of its memory.
class Pager {
 public:
  /// Makes a pager; see pager_create(). It sets `struct_size` for you.
  explicit Pager(pager_options options) {
    options.struct_size = sizeof options;
    handle_.reset(detail::Make<pager_t>(pager_create, &options));
  }

  /// Returns "host", "cuda:N" or "hip:N".
  std::string Device() const { return pager_device(get()); }
  /// Returns how weights get their addresses; see pager_memory_path().
  std::string MemoryPath() const { return pager_memory_path(get()); }
  /// Changes the budget; see pager_set_budget().
  void SetBudget(uint64_t budget) { detail::Check(pager_set_budget(get(), budget)); }
  /// Keeps this much of the device free for others; see pager_set_headroom().
  void SetHeadroom(uint64_t headroom) { detail::Check(pager_set_headroom(get(), headroom)); }
  /// Makes room for memory that you are about to allocate elsewhere; see pager_make_room().
  void MakeRoom(uint64_t bytes) { detail::Check(pager_make_room(get(), bytes)); }
  /// Returns the memory and traffic of the whole pager.
  pager_stats Stats() const { return detail::Fetch<pager_stats>(pager_get_stats, get()); }

  /// Returns memory from the budget; see pager_alloc(). A free names its stream, so no destructor
  /// can do it: call Free().
  void* Allocate(uint64_t bytes, void* stream = nullptr) {
    return detail::Make<void>(pager_alloc, get(), bytes, stream);
  }
  /// Frees what Allocate() gave; see pager_free().
  void Free(void* address, void* stream = nullptr) {
    detail::Check(pager_free(get(), address, stream));
  }
  /// Gives freed memory back to the weights; see pager_trim().
  void Trim() { detail::Check(pager_trim(get())); }
  /// Makes this the default pager of its device; see pager_set_default().
  void SetDefault() { detail::Check(pager_set_default(get())); }

  /// The C handle, which this object still owns.
  pager_t* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_t, detail::Closer<pager_destroy>> handle_;
};

/// Owns a #pager_lease, and unpins when it is destroyed. Call Unpin() to hear of a failure.
class [[nodiscard]] Lease {
 public:
  /// Holds nothing.
  Lease() = default;
  /// Takes over a lease that a C function gave.
  explicit Lease(pager_lease* lease) noexcept : handle_(lease) {}

  /// Returns a tensor's device address, for this lease only; see pager_lease_address().
  template <typename T = const void>
  T* Address(uint32_t tensor) const {
    return static_cast<T*>(detail::Make<void>(pager_lease_address, get(), tensor));
  }

  /// Returns where a bank lies, for a lease that Experts gave; see pager_lease_bank().
  pager_bank Bank(uint32_t index) const {
    return detail::Fetch<pager_bank>(pager_lease_bank, get(), index);
  }

  /// Ends the lease, and returns at once; see pager_unpin().
  void Unpin() { End(pager_unpin(get())); }
  /// Ends the lease, for work that ends at `event`; see pager_unpin_after().
  void UnpinAfter(void* event) { End(pager_unpin_after(get(), event)); }

  /// The C handle, which this object still owns. It is null once the lease has ended.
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

/// Owns a #pager_vbar: a model that is open on a pager.
class Vbar {
 public:
  /// Opens the model on the pager; see pager_vbar_open().
  Vbar(Pager& pager, const Model& model)
      : handle_(detail::Make<pager_vbar>(pager_vbar_open, pager.get(), model.get())) {}

  /// Brings one weight to the device, for work on `stream`; see pager_pin().
  Lease Pin(uint32_t weight, void* stream = nullptr, uint32_t flags = 0) {
    return Pin(std::span<const uint32_t>(&weight, 1), stream, flags);
  }
  /// Brings several weights to the device, all or none; see pager_pin().
  Lease Pin(std::span<const uint32_t> weights, void* stream = nullptr, uint32_t flags = 0) {
    return Lease(
        detail::Make<pager_lease>(pager_pin, get(), weights.data(), weights.size(), stream, flags));
  }
  /// Brings parts of tensors to the device; see pager_pin_ranges().
  Lease PinRanges(std::span<const pager_range> ranges, void* stream = nullptr, uint32_t flags = 0) {
    return Lease(detail::Make<pager_lease>(pager_pin_ranges, get(), ranges.data(), ranges.size(),
                                           stream, flags));
  }

  /// Sets its claim on the budget; see pager_vbar_set_priority().
  void SetPriority(int32_t priority) { detail::Check(pager_vbar_set_priority(get(), priority)); }
  /// Says how many rows a weight is multiplied with; see pager_vbar_set_rows().
  void SetRows(uint32_t weight, uint64_t rows) {
    detail::Check(pager_vbar_set_rows(get(), weight, rows));
  }
  /// Starts to upload in the background; see pager_vbar_load().
  void Load() { detail::Check(pager_vbar_load(get())); }
  /// Throws if one of its files has changed; see pager_vbar_check_files().
  void CheckFiles() { detail::Check(pager_vbar_check_files(get())); }
  /// Gives back the device memory of what is not pinned; see pager_vbar_unload().
  void Unload() { detail::Check(pager_vbar_unload(get())); }
  /// Gives tensors an edit that can be repeated; see pager_vbar_set_edit().
  void SetEdit(std::span<const uint32_t> tensors, pager_edit_fn edit, void* user = nullptr) {
    detail::Check(pager_vbar_set_edit(get(), tensors.data(), tensors.size(), edit, user));
  }
  /// Forgets all edits and writes; see pager_vbar_revert().
  void Revert() { detail::Check(pager_vbar_revert(get())); }
  /// Forgets the edits and writes of these tensors; see pager_vbar_revert_tensors().
  void Revert(std::span<const uint32_t> tensors) {
    detail::Check(pager_vbar_revert_tensors(get(), tensors.data(), tensors.size()));
  }
  /// Returns the memory and traffic of this vbar.
  pager_stats Stats() const { return detail::Fetch<pager_stats>(pager_vbar_get_stats, get()); }

  /// Closes it as the destructor would, but a failure is thrown and leaves the vbar open; see
  /// pager_vbar_close().
  void Close() {
    detail::Check(pager_vbar_close(get()));
    [[maybe_unused]] const pager_vbar* closed = handle_.release();
  }

  /// The C handle, which this object still owns.
  pager_vbar* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_vbar, detail::Closer<pager_vbar_close>> handle_;
};

/// Owns a #pager_experts: a vbar's cache of experts.
class Experts {
 public:
  /// Gives the vbar its cache; see pager_experts_open(). It sets `struct_size` for you.
  Experts(Vbar& vbar, pager_experts_options options) {
    options.struct_size = sizeof options;
    handle_.reset(detail::Make<pager_experts>(pager_experts_open, vbar.get(), &options));
  }

  /// Brings the experts `ids` to the device, and writes their `slots`; see pager_pin_experts().
  Lease Pin(uint32_t layer, const int32_t* ids, int32_t* slots, size_t count, void* stream) {
    return Lease(
        detail::Make<pager_lease>(pager_pin_experts, get(), layer, ids, slots, count, stream, 0U));
  }
  /// The same, for ids and slots of 64 bits.
  Lease Pin(uint32_t layer, const int64_t* ids, int64_t* slots, size_t count, void* stream) {
    return Lease(detail::Make<pager_lease>(pager_pin_experts, get(), layer, ids, slots, count,
                                           stream, PAGER_EXPERTS_INT64));
  }
  /// Brings the experts `ids` to their own places in a stack; see pager_pin_expert_stacks().
  Lease PinStacks(uint32_t layer, const int32_t* ids, size_t count, void* stream) {
    return Lease(
        detail::Make<pager_lease>(pager_pin_expert_stacks, get(), layer, ids, count, stream, 0U));
  }
  /// The same, for ids of 64 bits.
  Lease PinStacks(uint32_t layer, const int64_t* ids, size_t count, void* stream) {
    return Lease(detail::Make<pager_lease>(pager_pin_expert_stacks, get(), layer, ids, count,
                                           stream, PAGER_EXPERTS_INT64));
  }
  /// Starts to fetch an expert that the next pin may need; see pager_experts_guess().
  void Guess(Lease& lease, uint32_t layer, const int32_t* ids, size_t count) {
    detail::Check(pager_experts_guess(get(), lease.get(), layer, ids, count, 0U));
  }
  /// The same, for ids of 64 bits.
  void Guess(Lease& lease, uint32_t layer, const int64_t* ids, size_t count) {
    detail::Check(pager_experts_guess(get(), lease.get(), layer, ids, count, PAGER_EXPERTS_INT64));
  }
  /// Waits for the experts to be locked in RAM; see pager_experts_load().
  void Load() { detail::Check(pager_experts_load(get())); }
  /// Throws if finished work met an id that is out of range; see pager_experts_check().
  void Check() { detail::Check(pager_experts_check(get())); }
  /// Returns the cache's size, and how often it misses.
  pager_experts_stats Stats() const {
    return detail::Fetch<pager_experts_stats>(pager_experts_get_stats, get());
  }

  /// The C handle, which this object still owns.
  pager_experts* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_experts, detail::Closer<pager_experts_close>> handle_;
};

/// Owns a #pager_graph: what the pager keeps about one CUDA graph that reads a vbar.
class Graph {
 public:
  /// Opens a capture scope; see pager_capture_begin().
  explicit Graph(Vbar& vbar)
      : handle_(detail::Make<pager_graph>(pager_capture_begin, vbar.get())) {}

  /// Ends the capture scope; see pager_capture_end().
  void EndCapture() { detail::Check(pager_capture_end(get())); }
  /// Returns the lease under which to launch the graph; see pager_pin_graph().
  Lease Pin(void* stream) {
    return Lease(detail::Make<pager_lease>(pager_pin_graph, get(), stream));
  }

  /// The C handle, which this object still owns.
  pager_graph* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<pager_graph, detail::Closer<pager_graph_destroy>> handle_;
};

}  // namespace pager

#endif  // PAGER_PAGER_HPP_
