#pragma once

#include <deque>
#include <vector>

#include "integrations/ggml/weight.h"
#include "pager/pager.hpp"

namespace libpager::ggml {

// The number in a name that begins "blk.N.".
std::optional<int> BlockOf(const ggml_tensor& tensor);

// A model's experts, with their biases, in the pager's cache.
class Mixture {
 public:
  using Layer = std::vector<Weight*>;  // One for each bank.

  // Those that can share banks, whose weights it marks. Any others are paged whole.
  static std::vector<Layer> FindLayers(std::deque<Weight>& weights);

  Mixture(pager::Vbar& vbar, std::vector<Layer> layers) : vbar_(vbar), layers_(std::move(layers)) {}

  // `ids` is on the device, with `routed` for each token. With `slots`, the kernels can take those
  // instead. It is set to null if the lease has stacks all the same.
  pager::Lease Pin(uint32_t layer, const int32_t* ids, uint32_t routed, size_t tokens,
                   int32_t*& slots, void* stream);

  // Until the next pin.
  void Close() { cache_.reset(); }

  pager_experts_stats Stats() const { return cache_ ? cache_->Stats() : pager_experts_stats{}; }

 private:
  void Open(uint32_t routed);

  pager::Vbar& vbar_;
  const std::vector<Layer> layers_;
  std::optional<pager::Experts> cache_;
  uint64_t most_slots_ = 0;  // That kernels can be shown.
  bool has_too_many_ = false;
};

}  // namespace libpager::ggml
