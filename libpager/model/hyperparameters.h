#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "libpager/model/attention.h"
#include "libpager/model/checkpoint.h"

namespace libpager {

// What a model declares about its structure, in the same terms for every format.
struct Hyperparameters {
  std::string architecture;
  std::optional<int64_t> experts;
  std::optional<int64_t> active_experts;
  std::optional<bool> ties_embedding;
  bool is_headless = false;  // Declared as an encoder or a classifier, which predicts no tokens.
  AttentionGeometry attention;
};

// The config.json beside the files of a safetensors model, or Mistral's params.json. The weights
// can be paged without it, so a damaged one only adds a warning.
Settings ReadConfig(Checkpoint& checkpoint);

Hyperparameters FromConfig(const Settings& config);
Hyperparameters FromGgufKeys(const Settings& keys);

}  // namespace libpager
