#pragma once

#include <cstdint>
#include <optional>

namespace libpager {

// What sizes a key-value cache. A field that the model does not give is empty, and never 0.
struct AttentionGeometry {
  std::optional<int64_t> layers;    // Those with a cache: not the recurrent layers of a hybrid.
  std::optional<int64_t> kv_heads;  // The most that any layer has.
  std::optional<int64_t> key_size;  // Elements in a head.
  std::optional<int64_t> value_size;
  // Latent attention, as in DeepSeek, caches this many elements a layer in place of all the heads.
  std::optional<int64_t> latent_size;
  std::optional<int64_t> max_context;
  std::optional<int64_t> element_bytes;  // GGUF leaves this to the engine.

  // Elements cached for one token, over all layers.
  std::optional<uint64_t> ElementsPerToken() const {
    if (layers && latent_size) return *layers * *latent_size;
    if (!layers || !kv_heads || !key_size || !value_size) return std::nullopt;
    return *layers * *kv_heads * (*key_size + *value_size);
  }
};

}  // namespace libpager
