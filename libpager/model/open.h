#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "libpager/model/attention.h"
#include "libpager/model/manifest.h"

namespace libpager {

// One network. A diffusers pipeline has several, and any other model has one.
struct Component {
  std::string name;          // Its key in the pipeline, such as "text_encoder", or empty.
  std::string format;        // "safetensors" or "gguf".
  std::string architecture;  // As its config or its keys call it, or empty.
  std::vector<std::string> files;
  std::vector<std::string> quantizations;  // The schemes of its weights, most bytes first.
  WeightId first_weight = 0;               // Its weights are consecutive.
  WeightId weight_count = 0;
  Bytes bytes = 0;
  int64_t block_count = 0;
  std::optional<int64_t> experts;         // In each block that has any.
  std::optional<int64_t> active_experts;  // Of those, for one token.
  std::optional<bool> tied_embedding;     // Nothing if it has no token embedding.
  AttentionGeometry attention;
};

struct WeightDescription {
  std::string block;         // Such as "model.layers.3", with no component. Empty outside blocks.
  std::string quantization;  // Such as "gptq" or "Q4_K". Empty for plain numbers.
};

// A manifest, with all else that the files say about the model.
struct Model {
  Manifest manifest;
  std::vector<WeightDescription> weights;  // Indexed by WeightId.
  std::vector<Component> components;       // In the order in which a pipeline runs them.
};

// Reads the headers of the model at `path`: a safetensors or GGUF file, one part of a sharded or
// split one, an index, or a folder. Weights are numbered in their guessed order of use. In a
// pipeline, the names of tensors and weights start with "component/".
//
// Throws PAGER_ERROR_NOT_FOUND if nothing is at `path`, PAGER_ERROR_BAD_FILE if what is there is
// not a whole model, and PAGER_ERROR_IO if it cannot be read.
Model DescribeModel(const std::string& path);

// DescribeModel(path).manifest.
Manifest OpenModel(const std::string& path);

}  // namespace libpager
