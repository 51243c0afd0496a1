#pragma once

#include <optional>

#include "integrations/ggml/boundary.h"

namespace libpager::ggml {

class Model;

// A tensor that llama.cpp has mapped from a file.
struct Weight {
  struct Stack {
    uint32_t layer;
    uint32_t bank;
    int dimension;  // The one that counts experts.
  };

  const ggml_tensor* tensor;
  Model* model;
  uint64_t padding;  // Kernels read that far past its end.

  // These are set when its model opens.
  uint32_t id = 0;             // Of its tensor in the vbar, and of its weight.
  std::optional<Stack> stack;  // If the expert cache has it.
};

inline const ggml_tensor* RootOf(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

// Of a tensor or a view of it. Null unless it is paged.
const Weight* WeightOf(const ggml_tensor* tensor);

}  // namespace libpager::ggml
