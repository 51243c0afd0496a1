// The architectures of transformers whose caches are known, and how their classes turn the settings
// of a config.json into a layer's cache. A function that takes a `config` is about the layer that
// it has selected, and throws UnknownCache if it cannot say.
#pragma once

#include "libpager/model/attention.h"
#include "libpager/model/cache_settings.h"

namespace libpager::transformers {

inline constexpr std::string_view kFull = "full_attention";
inline constexpr std::string_view kSliding = "sliding_attention";
inline constexpr std::string_view kChunked = "chunked_attention";
inline constexpr std::string_view kIndexed = "indexed_attention";
inline constexpr std::string_view kLinear = "linear_attention";  // Any recurrent layer.
inline constexpr std::string_view kHybrid = "hybrid";            // Both attention and a state.

// The most tokens that a layer of this type keeps, or 0 if it keeps them all.
int64_t WindowOf(CacheSettings& config, std::string_view type);

bool HasLayerCount(CacheSettings& config);

// What most families do.
int64_t Layers(CacheSettings& config);
std::string_view Uniform(CacheSettings& config);
LayerCache Grouped(CacheSettings& config, std::string_view type);
LayerCache NoState(CacheSettings& config);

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
