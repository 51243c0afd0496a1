#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "pager/experts.h"
#include "python/src/status.h"

namespace libpager::python {

// The arguments of one pin of experts.
struct Routing {
  uint32_t layer;
  uintptr_t ids;
  uintptr_t slots;  // 0 for stacks.
  size_t count;
  size_t id_bytes;

  uint32_t flags() const { return id_bytes == sizeof(int64_t) ? PAGER_EXPERTS_INT64 : 0; }
};

// A pager_experts, loaded.
class Experts {
 public:
  using Range = std::array<uint64_t, 3>;

  Experts(pager_vbar* vbar, uint32_t layers, uint32_t experts, uint32_t routed,
          const std::vector<Range>& ranges, const std::vector<uint32_t>& banks);

  // Returns whether it could.
  bool Close();

  pager_status Pin(const Routing& routing, void* stream, pager_lease*& lease) const;
  void Guess(const Routing& routing, pager_lease* lease) const;
  // Their number of slots, and then their addresses.
  nb::tuple BanksOf(const pager_lease* lease) const;
  nb::dict Stats() const;

 private:
  struct Closer {
    void operator()(pager_experts* experts) const;
  };

  std::unique_ptr<pager_experts, Closer> experts_;
  uint32_t bank_count_;
};

}  // namespace libpager::python
