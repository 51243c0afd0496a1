#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "pager/alloc.h"
#include "python/src/experts.h"
#include "python/src/model.h"
#include "python/src/pieces.h"
#include "python/src/status.h"

namespace libpager::python {

// A pager_t. It keeps the default logger: a Python one would need the GIL under the pager's lock.
class Pager {
 public:
  Pager(const std::string& device, uint64_t budget, uint64_t pinning_budget,
        const std::string& memory_path, uint64_t host_budget);
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;
  ~Pager();

  const char* Device() const { return pager_device(pager_); }
  const char* MemoryPath() const { return pager_memory_path(pager_); }
  void SetBudget(uint64_t budget);
  void SetDefault() { Check(pager_set_default(pager_)); }
  void SetHeadroom(uint64_t headroom);
  nb::dict Stats() const;
  pager_t* get() const { return pager_; }

 private:
  pager_t* pager_ = nullptr;
};

// A pager_vbar. There is no close(): it lives as long as anything that could pin it.
class Vbar {
 public:
  // `current_stream` is a function that returns the calling thread's stream as an integer, or None
  // on the host device.
  Vbar(nb::handle_t<Pager> pager, const Model& model, nb::object current_stream);
  Vbar(const Vbar&) = delete;
  Vbar& operator=(const Vbar&) = delete;
  ~Vbar();

  void* CurrentStream() const;
  void SetPriority(int32_t priority);
  void SetRows(uint32_t weight, uint64_t rows);
  // `edit(addresses, has_stream)` is called within pins, which raise what it raises.
  void SetEdit(const std::vector<uint32_t>& tensors, const nb::callable& edit);
  void Revert(const std::vector<uint32_t>& tensors);
  void Load();
  void Unload();
  void CheckFiles();
  nb::dict Stats() const;
  pager_vbar* get() const { return vbar_; }
  Pieces PiecesOf(uint32_t tensor) const;

  void OpenExperts(uint32_t layers, uint32_t experts, uint32_t routed,
                   const std::vector<Experts::Range>& ranges, const std::vector<uint32_t>& banks);
  // Returns false, and leaves it open, while it has a lease or a graph.
  bool CloseExperts();
  const Experts& experts() const;
  // Empty with no cache.
  nb::dict ExpertStats() const { return experts_ ? experts_->Stats() : nb::dict(); }

 private:
  nb::object pager_;
  nb::object current_stream_;
  std::unordered_map<uint32_t, nb::object> edits_;  // Of each tensor, the latest.
  Model::Ends ends_;
  pager_vbar* vbar_ = nullptr;
  std::unique_ptr<Experts> experts_;
};

// A pager_graph, whose capture scope is open at first.
class Graph {
 public:
  explicit Graph(nb::handle_t<Vbar> vbar);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void EndCapture();
  pager_status Pin(pager_lease*& lease) const;

 private:
  nb::object vbar_;
  pager_graph* graph_ = nullptr;
};

nb::dict ToDict(const char* device, const pager_stats& stats);

}  // namespace libpager::python
