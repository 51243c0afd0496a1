#include "libpager/model/cache_settings.h"
#include "libpager/model/config_families.h"

namespace libpager::transformers {
namespace {

// They shape weights or masks, or say again what other keys say.
constexpr std::string_view kHarmlessSettings =
    "use_cache num_hidden_layers num_attention_heads n_head n_heads encoder_layers "
    "encoder_attention_heads "
    "chunk_size chunk_size_feed_forward mamba_chunk_size mamba_dt_rank use_mamba_kernels "
    "max_window_layers qk_head_dim q_head_dim num_attention_heads_per_layer "
    "swa_num_attention_heads num_sliding_attention_heads _sliding_window_pattern "
    "linear_allow_neg_eigval decoder_sparse_step indexer_n_heads indexer_budget index_n_heads "
    "index_local_blocks indexer_rope_interleave swa_rope_theta compress_rope_theta parallel_attn "
    "num_ln_in_parallel_attn reorder_and_upcast_attn use_flash_attn flash_attn attention_k_eq_v "
    "kda_lower_bound mla_use_nope mla_scale_q_lora mla_scale_kv_lora n_layers_per_attn_res_block "
    "num_hash_layers heads_per_ngram ple_conv_kernel_size ple_embed_dim number_of_conv_states";

// They say where each type of layer is, and a list of the types overrides them.
constexpr std::string_view kLayoutSettings =
    "sliding_window use_sliding_window attention_chunk_size "
    "sliding_window_pattern prefix_dense_sliding_window_pattern full_attention_interval "
    "global_attn_every_n_layers global_attention_every_n_layers full_attn_idxs layer_group_size "
    "attn_layer_period attn_layer_offset hybrid_layer_ids local_layer_ids";

const Family& FindFamily(const Settings& config, const std::string& prefix) {
  const std::string outer = config.String("model_type");
  std::string type = prefix.empty() ? "" : config.String(prefix + "model_type");
  // What surrounds a language model may add to its cache, so that must be known too.
  const bool is_wrapped = !type.empty() && !outer.empty() && type != outer;
  if (is_wrapped && LanguageModelOf(outer).empty()) {
    throw UnknownCache("the architecture '{}' is not one whose cache is known", outer);
  }
  if (type.empty()) type = outer;
  if (const std::string inner = LanguageModelOf(type); !inner.empty()) type = inner;
  // Mistral's params.json names no architecture.
  const std::string class_name = config.String("architectures");
  if (type.empty() && class_name.empty()) return kPlainFamily;
  if (const Family* family = FamilyOf(type)) return *family;
  throw UnknownCache("the architecture '{}' is not one whose cache is known",
                     type.empty() ? class_name : type);
}

std::string_view CurrentName(std::string_view type) {
  if (type == "attention") return kFull;
  if (IsOneOf(type, {"mamba", "conv"})) return kLinear;
  const bool is_indexed =
      IsOneOf(type, {"deepseek_sparse_attention", "qwen_sparse_attention", "minimax_m3_sparse"});
  return is_indexed ? kIndexed : type;
}

LayerCache ReadLayer(const Family& family, std::string_view type, CacheSettings& config) {
  if (!IsListed(type, family.layer_types)) {
    throw UnknownCache("its layer type '{}' is not understood", type);
  }
  if (IsOneOf(type, {"mlp", "moe"})) return {};
  LayerCache cache;
  if (type != kLinear) cache = family.attention(config, type);
  const int64_t window = WindowOf(config, type);
  for (CacheTensor& tensor : cache) {
    if (tensor.width == 0) throw UnknownCache("its heads have no size");
    if (tensor.compression == 1) tensor.window = window;
  }
  if (type == kLinear || type.starts_with(kHybrid)) {
    for (const CacheTensor& state : family.state(config)) cache.push_back(state);
  }
  return cache;
}

// A config gives the sizes of each kind of layer that it could have, whether it has one or not.
void SkipUnusedKinds(const Family& family, CacheSettings& config) {
  for (std::string_view types = family.layer_types; !types.empty();) {
    try {
      ReadLayer(family, TakeSegment(types, ' '), config);
    } catch (const UnknownCache&) {
      continue;
    }
  }
}

std::vector<LayerCache> ReadLayers(const Family& family, CacheSettings& config) {
  if (config.Flag("is_encoder_decoder") || config.Flag("add_cross_attention")) {
    throw UnknownCache("it also caches an encoder's output, whose length is not known");
  }
  if (family.may_be_encoder && !config.Flag("is_decoder")) return {};
  if (!IsOneOf(config.Text("cache_implementation"),
               {"", "dynamic", "static", "hybrid", "hybrid_chunked", "sliding_window"})) {
    throw UnknownCache("its cache_implementation is not understood");
  }
  const std::vector<std::string>& listed =
      config.Texts(config.IsList("layer_types") ? "layer_types" : "layers_block_type");
  const int64_t count = family.count(config);
  // The list may go on for the layers that predict further tokens, which decoding does not run.
  const int64_t extra = listed.empty() ? 0 : std::ssize(listed) - count;
  if (extra != 0 && config.Number({"num_nextn_predict_layers"}) != extra) {
    throw UnknownCache("it lists the types of {} layers, and has {}", listed.size(), count);
  }
  std::vector<LayerCache> layers;
  for (int64_t layer = 0; layer < count; ++layer) {
    config.SelectLayer(layer, count);
    const std::string_view type =
        listed.empty() ? family.layout(config) : CurrentName(listed[layer]);
    layers.push_back(ReadLayer(family, type, config));
  }
  SkipUnusedKinds(family, config);
  config.Ignore(kHarmlessSettings);
  config.Ignore(family.harmless);
  if (!listed.empty()) config.Ignore(kLayoutSettings);
  config.CheckNothingIsLeft();
  return layers;
}

// Engines differ in whether they follow this.
void RejectQuantizedCache(const Settings& config, const std::string& prefix) {
  for (const std::string& scope : {std::string(), prefix}) {
    for (const char* key : {"kv_cache_scheme", "kv_cache_quant_algo"}) {
      const Settings::Values& values = config.Find(scope + "quantization_config." + key);
      if (values.is_container || !values.strings.empty()) {
        throw UnknownCache("its {} asks for a quantized cache", key);
      }
    }
  }
}

std::optional<int64_t> ElementBytes(const Settings& config, const std::string& prefix) {
  for (const std::string& key : {std::string("dtype"), std::string("torch_dtype"), prefix + "dtype",
                                 prefix + "torch_dtype", std::string(kWeightsTypeKey)}) {
    const std::string dtype = config.String(key);
    const std::string_view name = LastSegment(dtype);  // Some write "torch.float16".
    if (IsOneOf(name, {"", "auto"})) continue;
    if (IsOneOf(name, {"bfloat16", "float16"})) return 2;
    if (name == "float32") return 4;
    throw UnknownCache("its {} '{}' is not one whose cache is known", key, dtype);
  }
  return std::nullopt;
}

}  // namespace
}  // namespace libpager::transformers

namespace libpager {

AttentionGeometry CacheFromConfig(const Settings& config, const std::string& prefix) {
  AttentionGeometry geometry{.engine = "transformers"};
  try {
    const transformers::Family& family = transformers::FindFamily(config, prefix);
    CacheSettings settings(config, prefix, family.defaults);
    if (&family == &transformers::kPlainFamily && !transformers::HasLayerCount(settings)) {
      return geometry;
    }
    transformers::RejectQuantizedCache(config, prefix);
    geometry.element_bytes = transformers::ElementBytes(config, prefix);
    geometry.layers = transformers::ReadLayers(family, settings);
  } catch (const UnknownCache& unknown) {
    geometry.obstacle = unknown.what();
  }
  return geometry;
}

}  // namespace libpager
