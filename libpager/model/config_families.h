// The architectures of transformers whose caches are known, by their model_type.
#pragma once

#include "libpager/model/config_layers.h"

namespace libpager::transformers {

// Architectures that cache alike. The lists have spaces between their words.
struct Family {
  std::string_view names;
  std::string_view layer_types = "full_attention sliding_attention chunked_attention";
  int64_t (*count)(CacheSettings&) = Layers;
  std::string_view (*layout)(CacheSettings&) = Uniform;
  LayerCache (*attention)(CacheSettings&, std::string_view type) = Grouped;
  LayerCache (*state)(CacheSettings&) = NoState;
  bool may_be_encoder = false;  // Then it keeps a cache only with is_decoder.
  // Those of the class's defaults that published configs rely on. Without one, a key is required.
  std::string_view defaults = "{}";
  std::string_view harmless;  // Keys of its own that seem to speak of the cache, and do not.
};

// For a config that names no architecture.
inline constexpr Family kPlainFamily{.defaults = R"({"num_key_value_heads": null})"};

const Family* FamilyOf(std::string_view model_type);  // Null if it is not known.

// For a model that feeds images or sound to a language model as tokens: that model's usual type.
// Empty for any other.
std::string LanguageModelOf(std::string_view model_type);

}  // namespace libpager::transformers
