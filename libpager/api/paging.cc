#include <numeric>

#include "libpager/api/handles.h"
#include "libpager/paging/graph.h"

using namespace libpager;

struct pager_graph : ForkAware {
  explicit pager_graph(Vbar& vbar) : graph(vbar) {}
  Graph graph;
};

namespace {

Options OptionsFrom(const pager_options& given) {
  if (given.budget == 0) Fail(PAGER_ERROR_BUDGET_TOO_SMALL, "the budget is zero");
  Options options{.budget = given.budget, .context = given.context};
  if (given.device != nullptr) options.device = given.device;
  if (given.memory_path != nullptr) options.memory_path = ParseMemoryPath(given.memory_path);
  if (given.pinning_budget != 0) {
    options.pinning_budget = given.pinning_budget == PAGER_NO_PINNING ? 0 : given.pinning_budget;
  }
  if (given.host_budget != 0) options.host_budget = given.host_budget;
  if (given.stall_seconds != 0) options.stall_limit = Seconds(given.stall_seconds);
  if (given.log != nullptr) {
    options.log = [log = given.log, user = given.log_user](pager_log_level level,
                                                           const std::string& message) {
      log(user, level, message.c_str());
    };
  }
  return options;
}

Access AccessFrom(uint32_t flags) {
  if ((flags & ~(PAGER_PIN_ROWS | PAGER_PIN_WRITE)) != 0) {
    Fail(PAGER_ERROR_UNSUPPORTED, "unknown pin flags {:#x}", flags);
  }
  if ((flags & PAGER_PIN_WRITE) != 0) return Access::kWrite;
  return flags == PAGER_PIN_ROWS ? Access::kRows : Access::kRead;
}

std::optional<Stream> StreamFrom(void* stream) {
  if (stream == PAGER_NO_STREAM) return {};
  return Stream{reinterpret_cast<uintptr_t>(stream)};
}

template <typename Item>
pager_status Pin(pager_vbar* vbar, const Item* items, size_t count, void* stream, uint32_t flags,
                 pager_lease** lease) {
  return MakeLease(lease, [&](Lease& made) {
    Usable(vbar, "vbar")
        .vbar->Pin(RequiredArray(items, count, "what to pin"), StreamFrom(stream),
                   AccessFrom(flags), made);
  });
}

pager_status Unpin(pager_lease* lease, const std::optional<Event>& after) {
  if (lease == nullptr || lease->inherited()) return PAGER_OK;
  const pager_status status = Guarded([&] { lease->lease.Unpin(after); });
  if (!lease->lease.is_held()) delete lease;
  return status;
}

}  // namespace

pager_status pager_create(const pager_options* options, pager_t** pager) {
  return Guarded([&] {
    pager_t*& result = Required(pager, "pager");
    result = new pager_t(OptionsFrom(CopyIn(options, "options")));
  });
}

pager_status pager_destroy(pager_t* pager) {
  if (pager == nullptr || pager->inherited()) return PAGER_OK;
  return Guarded([&] {
    pager->pager.Shut();
    ForgetDefault(pager);
    delete pager;
  });
}

const char* pager_device(const pager_t* pager) {
  return pager == nullptr ? "" : pager->pager.device().info().name.c_str();
}

const char* pager_memory_path(const pager_t* pager) {
  return pager == nullptr ? "" : NameOf(pager->pager.device().info().path);
}

pager_status pager_set_budget(pager_t* pager, uint64_t budget) {
  return Guarded([&] { Usable(pager, "pager").pager.SetBudget(budget); });
}

pager_status pager_set_headroom(pager_t* pager, uint64_t headroom) {
  return Guarded([&] { Usable(pager, "pager").pager.SetHeadroom(headroom); });
}

pager_status pager_make_room(pager_t* pager, uint64_t bytes) {
  return Guarded([&] { Usable(pager, "pager").pager.MakeRoom(bytes); });
}

pager_status pager_get_stats(pager_t* pager, pager_stats* stats) {
  return Guarded([&] {
    pager_stats all = Usable(pager, "pager").pager.Stats();
    all.allocated_bytes = pager->allocator.allocated_bytes();
    CopyOut(all, stats, "stats");
  });
}

pager_status pager_vbar_open(pager_t* pager, const pager_model* model, pager_vbar** vbar) {
  return Guarded([&] {
    pager_vbar*& result = Required(vbar, "vbar");
    auto opened = std::make_unique<pager_vbar>();
    opened->vbar = Vbar::Open(Usable(pager, "pager").pager, Required(model, "model").manifest);
    result = opened.release();
  });
}

pager_status pager_vbar_close(pager_vbar* vbar) {
  if (vbar == nullptr || vbar->inherited()) return PAGER_OK;
  return Guarded([&] {
    vbar->vbar->Close();
    delete vbar;
  });
}

pager_status pager_vbar_set_priority(pager_vbar* vbar, int32_t priority) {
  return Guarded([&] { Usable(vbar, "vbar").vbar->SetPriority(priority); });
}

pager_status pager_vbar_set_rows(pager_vbar* vbar, uint32_t weight, uint64_t rows) {
  return Guarded([&] { Usable(vbar, "vbar").vbar->SetRows(weight, rows); });
}

pager_status pager_vbar_load(pager_vbar* vbar) {
  return Guarded([&] { Usable(vbar, "vbar").vbar->Load(); });
}

pager_status pager_vbar_check_files(pager_vbar* vbar) {
  return Guarded([&] { Usable(vbar, "vbar").vbar->CheckFiles(); });
}

pager_status pager_vbar_unload(pager_vbar* vbar) {
  return Guarded([&] { Usable(vbar, "vbar").vbar->Unload(); });
}

pager_status pager_vbar_set_edit(pager_vbar* vbar, const uint32_t* tensors, size_t count,
                                 pager_edit_fn edit, void* user) {
  return Guarded([&] {
    Required(edit, "edit");
    const auto apply = [=](std::span<const Address> addresses, std::optional<Stream> stream) {
      std::vector<void*> pointers;
      for (const Address address : addresses) pointers.push_back(reinterpret_cast<void*>(address));
      return edit(user, pointers.data(),
                  stream ? reinterpret_cast<void*>(*stream) : PAGER_NO_STREAM) == 0;
    };
    Usable(vbar, "vbar").vbar->SetEdit(RequiredArray(tensors, count, "tensors"), apply);
  });
}

pager_status pager_vbar_revert(pager_vbar* vbar) {
  return Guarded([&] {
    Vbar& whole = *Usable(vbar, "vbar").vbar;
    std::vector<TensorId> all(whole.manifest().tensors().size());
    std::iota(all.begin(), all.end(), 0);
    whole.Revert(all);
  });
}

pager_status pager_vbar_revert_tensors(pager_vbar* vbar, const uint32_t* tensors, size_t count) {
  return Guarded(
      [&] { Usable(vbar, "vbar").vbar->Revert(RequiredArray(tensors, count, "tensors")); });
}

pager_status pager_vbar_get_stats(pager_vbar* vbar, pager_stats* stats) {
  return Guarded([&] { CopyOut(Usable(vbar, "vbar").vbar->Stats(), stats, "stats"); });
}

pager_status pager_pin(pager_vbar* vbar, const uint32_t* weights, size_t count, void* stream,
                       uint32_t flags, pager_lease** lease) {
  return Pin(vbar, weights, count, stream, flags, lease);
}

pager_status pager_pin_ranges(pager_vbar* vbar, const pager_range* ranges, size_t count,
                              void* stream, uint32_t flags, pager_lease** lease) {
  return Pin(vbar, ranges, count, stream, flags, lease);
}

pager_status pager_lease_address(const pager_lease* lease, uint32_t tensor, void** address) {
  return Guarded([&] {
    Required(address, "address") =
        reinterpret_cast<void*>(Usable(lease, "lease").lease.AddressOf(tensor));
  });
}

pager_status pager_unpin(pager_lease* lease) { return Unpin(lease, {}); }

pager_status pager_unpin_after(pager_lease* lease, void* event) {
  if (event == nullptr)
    return Guarded([] { Fail(PAGER_ERROR_INVALID_ARGUMENT, "`event` is NULL"); });
  return Unpin(lease, Event{reinterpret_cast<uintptr_t>(event)});
}

pager_status pager_capture_begin(pager_vbar* vbar, pager_graph** graph) {
  return Guarded([&] {
    pager_graph*& result = Required(graph, "graph");
    result = new pager_graph(*Usable(vbar, "vbar").vbar);
  });
}

pager_status pager_capture_end(pager_graph* graph) {
  return Guarded([&] { Usable(graph, "graph").graph.EndCapture(); });
}

pager_status pager_pin_graph(pager_graph* graph, void* stream, pager_lease** lease) {
  return MakeLease(
      lease, [&](Lease& made) { Usable(graph, "graph").graph.Pin(StreamFrom(stream), made); });
}

pager_status pager_graph_destroy(pager_graph* graph) {
  if (graph == nullptr || graph->inherited()) return PAGER_OK;
  const pager_status status = pager_capture_end(graph);
  if (graph->graph.capturing()) return status;
  delete graph;
  return PAGER_OK;
}
