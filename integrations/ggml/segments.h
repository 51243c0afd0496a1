#pragma once

#include <vector>

#include "integrations/ggml/weight.h"

namespace libpager::ggml {

// A run of a graph's nodes whose weights are pinned together.
struct Segment {
  struct Use {
    ggml_tensor* node;
    int source;
    const Weight* weight;
    bool is_routed;  // It takes the cache's bank.
  };
  struct Pin {
    Model* model;  // A draft model may use its target's weights.
    std::vector<uint32_t> weights;
  };

  int begin = 0;
  int end = 0;
  std::vector<Use> uses;
  std::vector<Pin> pins;
  uint64_t bytes = 0;  // Of those.

  // If it has one layer's experts, its first node is the first to read them.
  const Weight* experts = nullptr;
  ggml_tensor* ids = nullptr;
  bool needs_true_ids = false;  // Another node reads them, and may be fused with the products.
};

// Cuts before products with paged weights, but never inside a group that a back end would fuse,
// since that could change the bits. It opens the models that it meets. If the budget `holds_all`,
// stacks of experts are weights like any other, since a cache would only cost time.
std::vector<Segment> Cut(const ggml_cgraph& graph, bool holds_all);

}  // namespace libpager::ggml
