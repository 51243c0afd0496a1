#include "python/src/pager.h"

#include <span>
#include <utility>

#include "python/src/allocations.h"
#include "python/src/pytorch.h"

namespace libpager::python {
namespace {

// `user` is a tuple of the function and its number of tensors. An exception stays set, for Raise.
int CallEdit(void* user, void* const* addresses, void* stream) {
  const nb::gil_scoped_acquire gil;
  PyObject* result = AsPythonCall([&] {
    const auto edit = nb::borrow<nb::tuple>(static_cast<PyObject*>(user));
    nb::list numbers;
    for (void* address : std::span(addresses, nb::cast<size_t>(edit[1])))
      numbers.append(reinterpret_cast<uintptr_t>(address));
    return edit[0](numbers, stream != PAGER_NO_STREAM);
  });
  return nb::steal(result).is_valid() ? 0 : 1;
}

}  // namespace

nb::dict ToDict(const char* device, const pager_stats& stats) {
  nb::dict fields;
  fields["device"] = device;
  fields["model_bytes"] = stats.model_bytes;
  fields["budget_bytes"] = stats.budget_bytes;
  fields["minimum_budget_bytes"] = stats.minimum_budget_bytes;
  fields["device_bytes"] = stats.device_bytes;
  fields["peak_device_bytes"] = stats.peak_device_bytes;
  fields["loaded_bytes"] = stats.loaded_bytes;
  fields["resident_bytes"] = stats.resident_bytes;
  fields["ring_bytes"] = stats.ring_bytes;
  fields["streamed_bytes_per_step"] = stats.streamed_bytes_per_step;
  fields["pinned_host_bytes"] = stats.pinned_host_bytes;
  fields["overlay_bytes"] = stats.overlay_bytes;
  fields["uploaded_bytes"] = stats.uploaded_bytes;
  fields["staged_bytes"] = stats.staged_bytes;
  fields["demand_fills"] = stats.demand_fills;
  fields["mapping_calls"] = stats.mapping_calls;
  fields["host_waits"] = stats.host_waits;
  fields["leases"] = stats.leases;
  fields["stalled_seconds"] = stats.stalled_seconds;
  fields["headroom_bytes"] = stats.headroom_bytes;
  fields["allocated_bytes"] = stats.allocated_bytes;
  fields["allocator_bytes"] = stats.allocator_bytes;
  fields["host_budget_bytes"] = stats.host_budget_bytes;
  fields["host_bytes"] = stats.host_bytes;
  fields["peak_host_bytes"] = stats.peak_host_bytes;
  fields["disk_bytes"] = stats.disk_bytes;
  fields["spilled_bytes"] = stats.spilled_bytes;
  fields["packed_bytes"] = stats.packed_bytes;
  fields["decoded_bytes"] = stats.decoded_bytes;
  return fields;
}

Pager::Pager(const std::string& device, uint64_t budget, uint64_t pinning_budget,
             const std::string& memory_path, uint64_t host_budget) {
  const pager_options options{
      .struct_size = sizeof(pager_options),
      .device = device.c_str(),
      .budget = budget,
      .pinning_budget = pinning_budget,
      .memory_path = memory_path.c_str(),
      .host_budget = host_budget,
  };
  Check(WithoutGil([&] {
    const pager_status status = pager_create(&options, &pager_);
    if (status == PAGER_OK) AddPager(pager_);
    return status;
  }));
}

Pager::~Pager() {
  // Every vbar holds a reference to its pager, so none is open.
  WithoutGil([&] {
    RemovePager(pager_);
    return pager_destroy(pager_);
  });
}

void Pager::SetBudget(uint64_t budget) {
  Check(WithoutGil([&] { return pager_set_budget(pager_, budget); }));
}

void Pager::SetHeadroom(uint64_t headroom) {
  Check(WithoutGil([&] { return pager_set_headroom(pager_, headroom); }));
}

nb::dict Pager::Stats() const {
  pager_stats stats{.struct_size = sizeof(pager_stats)};
  Check(pager_get_stats(pager_, &stats));
  return ToDict(Device(), stats);
}

Vbar::Vbar(nb::handle_t<Pager> pager, const Model& model, nb::object current_stream)
    : pager_(nb::borrow(pager)), current_stream_(std::move(current_stream)), ends_(model.ends()) {
  pager_t* owner = nb::cast<Pager&>(pager_).get();
  Check(WithoutGil([&] { return pager_vbar_open(owner, model.get(), &vbar_); }));
}

Vbar::~Vbar() {
  CloseExperts();
  if (WithoutGil([&] { return pager_vbar_close(vbar_); }) == PAGER_OK) return;
  pager_.release();  // It is still open, so its pager has to stay.
}

void* Vbar::CurrentStream() const {
  if (current_stream_.is_none()) return nullptr;
  const nb::object stream = Own(PyObject_CallNoArgs(current_stream_.ptr()));
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(stream));
}

Pieces Vbar::PiecesOf(uint32_t tensor) const {
  const auto found = ends_.find(tensor);
  return {tensor, found != ends_.end() ? found->second : std::span<const uint64_t>()};
}

void Vbar::OpenExperts(uint32_t layers, uint32_t experts, uint32_t routed,
                       const std::vector<Experts::Range>& ranges,
                       const std::vector<uint32_t>& banks) {
  experts_ = std::make_unique<Experts>(vbar_, layers, experts, routed, ranges, banks);
}

bool Vbar::CloseExperts() {
  std::unique_ptr<Experts> closing = std::move(experts_);  // Other threads run meanwhile.
  if (closing && !closing->Close()) experts_ = std::move(closing);
  return !experts_;
}

const Experts& Vbar::experts() const {
  if (!experts_) Raise(PAGER_ERROR_INVALID_ARGUMENT, "the vbar has no expert cache");
  return *experts_;
}

void Vbar::SetPriority(int32_t priority) {
  Check(WithoutGil([&] { return pager_vbar_set_priority(vbar_, priority); }));
}

void Vbar::SetRows(uint32_t weight, uint64_t rows) {
  Check(WithoutGil([&] { return pager_vbar_set_rows(vbar_, weight, rows); }));
}

void Vbar::Load() {
  Check(WithoutGil([&] { return pager_vbar_load(vbar_); }));
}

void Vbar::CheckFiles() {
  Check(WithoutGil([&] { return pager_vbar_check_files(vbar_); }));
}

void Vbar::Unload() {
  Check(WithoutGil([&] { return pager_vbar_unload(vbar_); }));
}

void Vbar::SetEdit(const std::vector<uint32_t>& tensors, const nb::callable& edit) {
  const nb::tuple user = nb::make_tuple(edit, tensors.size());
  Check(WithoutGil([&] {
    return pager_vbar_set_edit(vbar_, tensors.data(), tensors.size(), CallEdit, user.ptr());
  }));
  for (const uint32_t tensor : tensors) edits_[tensor] = user;
}

void Vbar::Revert(const std::vector<uint32_t>& tensors) {
  Check(
      WithoutGil([&] { return pager_vbar_revert_tensors(vbar_, tensors.data(), tensors.size()); }));
}

nb::dict Vbar::Stats() const {
  pager_stats stats{.struct_size = sizeof(pager_stats)};
  Check(pager_vbar_get_stats(vbar_, &stats));
  return ToDict(nb::cast<Pager&>(pager_).Device(), stats);
}

Graph::Graph(nb::handle_t<Vbar> vbar) : vbar_(nb::borrow(vbar)) {
  pager_vbar* owner = nb::cast<Vbar&>(vbar_).get();
  Check(WithoutGil([&] { return pager_capture_begin(owner, &graph_); }));
}

// A captured lease ends with its operation or its scope, so none is held now.
Graph::~Graph() {
  WithoutGil([&] { return pager_graph_destroy(graph_); });
}

void Graph::EndCapture() {
  Check(WithoutGil([&] { return pager_capture_end(graph_); }));
}

pager_status Graph::Pin(pager_lease*& lease) const {
  void* stream = nb::cast<Vbar&>(vbar_).CurrentStream();
  return WithoutGil([&] { return pager_pin_graph(graph_, stream, &lease); });
}

}  // namespace libpager::python
