#include "libpager/model/config_layers.h"

namespace libpager::transformers {
namespace {

constexpr std::string_view kLightlyCompressed = "compressed_sparse_attention";
constexpr std::string_view kHeavilyCompressed = "heavily_compressed_attention";
// Latent attention caches what these are made from.
constexpr std::string_view kExpandedHeads =
    "num_key_value_heads head_dim qk_nope_head_dim v_head_dim";

std::optional<int64_t> DeclaredLayers(CacheSettings& config) {
  return config.Number({"num_hidden_layers", "n_layer", "n_layers", "num_layers"},
                       Settings::kLongestList);
}

int64_t HiddenSize(CacheSettings& config) {
  return config.Size({"hidden_size", "n_embd", "n_embed", "d_model", "dim"});
}

int64_t QueryHeads(CacheSettings& config) {
  if (config.Has("decoder_attention_heads")) return config.Size({"decoder_attention_heads"});
  return config.Size({"num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"});
}

// A null means one for each query. A missing key means the class's default, which may be anything.
int64_t KvHeads(CacheSettings& config) {
  const Words keys = {"num_key_value_heads", "n_kv_heads"};
  if (config.Has("num_key_value_heads") && !config.Number(keys)) return QueryHeads(config);
  return config.Size(keys);
}

int64_t HeadDim(CacheSettings& config) {
  const std::optional<int64_t> size = config.Number({"head_dim"});
  return size ? *size : HiddenSize(config) / QueryHeads(config);
}

LayerCache KeysAndValues(int64_t heads, int64_t size) { return {{heads * size}, {heads * size}}; }

bool HasLayer(const std::vector<int64_t>& layers, int64_t layer) {
  return std::ranges::find(layers, layer) != layers.end();
}

bool EndsAPeriod(CacheSettings& config, std::string_view key) {
  return (config.layer() + 1) % config.Size({key}) == 0;
}

bool HasWindow(CacheSettings& config) {
  return config.Number({"sliding_window"}, CacheSettings::kLargestWindow).has_value();
}

// The last layers read the caches of earlier ones.
LayerCache UnlessShared(CacheSettings& config, LayerCache cache) {
  if (!config.Has("num_kv_shared_layers")) throw UnknownCache("it gives no num_kv_shared_layers");
  const int64_t shared =
      config.Number({"num_kv_shared_layers"}, config.layer_count() - 1).value_or(0);
  if (config.layer() >= config.layer_count() - shared) cache.clear();
  return cache;
}

// Or else it uses the tokens that an earlier layer's indexer picked.
bool HasIndexer(CacheSettings& config) {
  if (!config.IsList("indexer_types") && config.Number({"index_topk_freq"}) == 1 &&
      config.Texts("index_topk_pattern").empty()) {
    return true;
  }
  const std::string_view indexer = config.LayerText("indexer_types");
  if (!IsOneOf(indexer, {"full", "shared"})) {
    throw UnknownCache("its indexer type '{}' is not understood", indexer);
  }
  return indexer == "full";
}

// A convolution keeps its inputs in the model's type, and the recurrence runs in 32 bits.
LayerCache Recurrent(int64_t channels, int64_t kernel, int64_t state) {
  return {CacheTensor::State(channels * kernel), CacheTensor::Float32State(state)};
}

// Mamba 2 convolves B and C with the input. Mamba has no groups.
LayerCache StateSpace(int64_t inner, int64_t groups, int64_t state, int64_t kernel) {
  return Recurrent(inner + 2 * groups * state, kernel, inner * state);
}

int64_t Expanded(CacheSettings& config) {
  return config.Size({"mamba_expand", "expand"}) * HiddenSize(config);
}

LayerCache GroupedStateSpace(CacheSettings& config, int64_t inner) {
  config.Ignore("mamba_n_heads n_mamba_heads mamba_d_head mamba_headdim");
  return StateSpace(inner, config.Size({"mamba_n_groups", "mamba_ngroups"}),
                    config.Size({"mamba_d_state"}), config.Size({"mamba_d_conv"}));
}

LayerCache SquareDelta(int64_t heads, int64_t size, int64_t kernel) {
  return Recurrent(3 * heads * size, kernel, heads * size * size);
}

}  // namespace

int64_t WindowOf(CacheSettings& config, std::string_view type) {
  constexpr int64_t kLargest = CacheSettings::kLargestWindow;
  if (type == kChunked) return config.Size({"attention_chunk_size"}, kLargest);
  if (type == "hybrid_sliding")
    return config.Size({"sliding_window_size", "sliding_window"}, kLargest);
  if (!IsOneOf(type, {kSliding, kLightlyCompressed, kHeavilyCompressed})) return 0;
  const int64_t window = config.Size({"sliding_window"}, kLargest);
  if (config.Number({"use_sliding_window"}) == 0) {
    throw UnknownCache("it has sliding layers, and use_sliding_window is off");
  }
  // With a window of one token, transformers keeps them all.
  return window == 1 ? 0 : window;
}

bool HasLayerCount(CacheSettings& config) { return DeclaredLayers(config).has_value(); }

int64_t Layers(CacheSettings& config) {
  const int64_t layers = DeclaredLayers(config).value_or(0);
  if (layers == 0) throw UnknownCache("it gives no num_hidden_layers");
  return layers;
}

int64_t DecoderLayers(CacheSettings& config) {
  return config.Size({"decoder_layers"}, Settings::kLongestList);
}

int64_t ListedLayers(CacheSettings& config) {
  const int64_t listed = std::ssize(config.Texts("layers_block_type"));
  return listed > 0 ? listed : Layers(config);
}

int64_t LongCatLayers(CacheSettings& config) {
  return config.Size({"num_layers"}, Settings::kLongestList);
}

std::string_view Unlisted(CacheSettings&) { throw UnknownCache("it gives no layer_types"); }

std::string_view Uniform(CacheSettings& config) {
  if (HasWindow(config)) return kSliding;
  return config.Number({"attention_chunk_size"}, CacheSettings::kLargestWindow) ? kChunked : kFull;
}

std::string_view UniformIfEnabled(CacheSettings& config) {
  return config.Flag("use_sliding_window") && HasWindow(config) ? kSliding : kFull;
}

std::string_view AllFull(CacheSettings&) { return kFull; }
std::string_view AllIndexed(CacheSettings&) { return kIndexed; }
std::string_view AllLinear(CacheSettings&) { return kLinear; }
std::string_view AllHybrid(CacheSettings&) { return kHybrid; }

std::string_view SlidingByPattern(CacheSettings& config) {
  return EndsAPeriod(config, "sliding_window_pattern") ? kFull : kSliding;
}

std::string_view SlidingFromALayer(CacheSettings& config) {
  if (UniformIfEnabled(config) == kFull) return kFull;
  return config.Number({"max_window_layers"}) > config.layer() ? kFull : kSliding;
}

std::string_view FullUnlessEnabled(CacheSettings& config) {
  return config.Flag("use_sliding_window") ? Unlisted(config) : kFull;
}

std::string_view ChunkedWithRope(CacheSettings& config) {
  const bool has_rope = config.Numbers("no_rope_layers").empty()
                            ? !EndsAPeriod(config, "no_rope_layer_interval")
                            : config.LayerNumber("no_rope_layers") != 0;
  const bool has_chunks =
      config.Number({"attention_chunk_size"}, CacheSettings::kLargestWindow).has_value();
  return has_rope && has_chunks ? kChunked : kFull;
}

std::string_view LinearByInterval(CacheSettings& config) {
  return EndsAPeriod(config, "full_attention_interval") ? kFull : kLinear;
}

std::string_view Gemma4Layout(CacheSettings& config) {
  return config.layer() + 1 == config.layer_count() ? kFull : FullEvery<6>(config);
}

std::string_view JambaLayout(CacheSettings& config) {
  const int64_t place = config.layer() % config.Size({"attn_layer_period"});
  return config.Number({"attn_layer_offset"}) == place ? kFull : kLinear;
}

std::string_view BambaLayout(CacheSettings& config) {
  return HasLayer(config.Numbers("attn_layer_indices"), config.layer()) ? kFull : kLinear;
}

std::string_view Lfm2Layout(CacheSettings& config) {
  if (!config.IsList("full_attn_idxs")) return kFull;
  return HasLayer(config.Numbers("full_attn_idxs"), config.layer()) ? kFull : kLinear;
}

// These two lists count from 1.
std::string_view KimiLayout(CacheSettings& config) {
  if (HasLayer(config.Numbers("linear_attn_config.kda_layers"), config.layer() + 1)) return kLinear;
  const bool is_full =
      HasLayer(config.Numbers("linear_attn_config.full_attn_layers"), config.layer() + 1);
  return is_full ? kFull : Unlisted(config);
}

std::string_view NemotronLayout(CacheSettings& config) {
  const std::string_view pattern = config.Text("hybrid_override_pattern");
  if (std::ssize(pattern) != config.layer_count()) return Unlisted(config);
  const std::string_view letter = pattern.substr(config.layer(), 1);
  if (letter == "M") return kLinear;
  if (letter == "*") return kFull;
  return IsOneOf(letter, {"-", "E"}) ? "mlp" : letter;
}

std::string_view DeepSeek4Layout(CacheSettings& config) {
  const std::optional<int64_t> ratio = config.LayerNumber("compress_ratios");
  if (ratio == 0) return kSliding;
  if (ratio == 4) return kLightlyCompressed;
  return ratio == 128 ? kHeavilyCompressed : Unlisted(config);
}

LayerCache MultiHead(CacheSettings& config, std::string_view) {
  const int64_t heads = QueryHeads(config);
  const int64_t size = HiddenSize(config) / heads;
  config.Expect({"num_key_value_heads"}, heads);
  config.Expect({"head_dim"}, size);
  return KeysAndValues(heads, size);
}

LayerCache Grouped(CacheSettings& config, std::string_view) {
  return KeysAndValues(KvHeads(config), HeadDim(config));
}

LayerCache GroupedEvenly(CacheSettings& config, std::string_view type) {
  config.Expect({"head_dim"}, HiddenSize(config) / QueryHeads(config));
  return Grouped(config, type);
}

LayerCache GroupedWithHeadDim(CacheSettings& config, std::string_view) {
  return KeysAndValues(KvHeads(config), config.Size({"head_dim"}));
}

LayerCache MultiQuery(CacheSettings& config, std::string_view) {
  const int64_t size = HiddenSize(config) / QueryHeads(config);
  config.Expect({"head_dim"}, size);
  config.Ignore("num_key_value_heads multi_query");
  const int64_t groups = config.Number({"num_kv_heads"}).value_or(QueryHeads(config));
  if (config.Flag("new_decoder_architecture")) return KeysAndValues(groups, size);
  if (config.Flag("multi_query")) return KeysAndValues(1, size);
  config.Expect({"num_kv_heads"}, QueryHeads(config));
  return KeysAndValues(groups, size);
}

LayerCache DbrxHeads(CacheSettings& config, std::string_view) {
  return KeysAndValues(config.Size({"attn_config.kv_n_heads", "num_key_value_heads"}),
                       HiddenSize(config) / QueryHeads(config));
}

LayerCache JetMoeHeads(CacheSettings& config, std::string_view) {
  return KeysAndValues(KvHeads(config), config.Size({"kv_channels", "head_dim"}));
}

LayerCache MimoHeads(CacheSettings& config, std::string_view type) {
  const int64_t heads = KvHeads(config) * (type == kSliding ? 2 : 1);
  return {{heads * config.Size({"head_dim"})}, {heads * config.Size({"v_head_dim"})}};
}

LayerCache ZambaHeads(CacheSettings& config, std::string_view) {
  return KeysAndValues(KvHeads(config), config.Size({"attention_head_dim", "head_dim"}));
}

LayerCache Gemma3nHeads(CacheSettings& config, std::string_view type) {
  return UnlessShared(config, GroupedWithHeadDim(config, type));
}

LayerCache Gemma4Heads(CacheSettings& config, std::string_view type) {
  if (config.Text("use_bidirectional_attention") == "all") {
    throw UnknownCache("its attention is not causal");
  }
  if (type != kFull && config.layer() + 1 == config.layer_count()) {
    throw UnknownCache("its last layer is not a full one");
  }
  config.UseLayerSettings("per_layer_config");
  config.Ignore("num_global_key_value_heads global_head_dim");
  if (type != kFull || config.Has("per_layer_config")) return Gemma3nHeads(config, type);
  const std::optional<int64_t> heads = config.Flag("attention_k_eq_v")
                                           ? config.Number({"num_global_key_value_heads"})
                                           : std::nullopt;
  return UnlessShared(
      config, KeysAndValues(heads ? *heads : KvHeads(config), config.Size({"global_head_dim"})));
}

// Short convolutions follow the keys, the values, the attention and the MLP.
LayerCache InklingHeads(CacheSettings& config, std::string_view type) {
  LayerCache cache = type == kHybrid ? GroupedWithHeadDim(config, type)
                                     : KeysAndValues(config.Size({"swa_num_key_value_heads"}),
                                                     config.Size({"swa_head_dim"}));
  const int64_t channels = 2 * cache[0].width + 2 * HiddenSize(config);
  const int64_t kernel = config.Size({"conv_kernel_size", "sconv_kernel_size"});
  cache.push_back(CacheTensor::Float32State(channels * kernel));
  return cache;
}

LayerCache MiniMax3Heads(CacheSettings& config, std::string_view type) {
  LayerCache cache = GroupedWithHeadDim(config, type);
  if (type == kIndexed) cache.push_back({config.Size({"index_head_dim"})});
  return cache;
}

// The indexer pools a few tokens into one key. Those that wait for it keep their rotations.
LayerCache Qwen4Heads(CacheSettings& config, std::string_view type) {
  LayerCache cache = GroupedWithHeadDim(config, type);
  config.Expect({"indexer_kv_heads"}, 1);
  const int64_t size = config.Size({"indexer_head_dim"});
  const int64_t ratio = config.Size({"indexer_compress_ratio"});
  std::optional<double> share = config.Fraction("rope_parameters.partial_rotary_factor");
  if (!share) share = config.Fraction("partial_rotary_factor");
  const auto rotated =
      static_cast<int64_t>(static_cast<double>(HeadDim(config)) * share.value_or(1));
  cache.push_back({.width = size, .compression = ratio});
  cache.push_back(CacheTensor::State(ratio * (size + 2 * rotated)));
  return cache;
}

LayerCache Latent(CacheSettings& config, std::string_view type) {
  config.Ignore(kExpandedHeads);
  LayerCache cache = {{config.Size({"kv_lora_rank"})}, {config.Size({"qk_rope_head_dim"})}};
  if (type == kIndexed) cache.push_back({config.Size({"index_head_dim"})});
  return cache;
}

LayerCache TwoLatents(CacheSettings& config, std::string_view type) {
  LayerCache cache = Latent(config, type);
  for (CacheTensor& tensor : cache) tensor.width *= 2;
  return cache;
}

LayerCache LatentWithSharedIndexers(CacheSettings& config, std::string_view type) {
  LayerCache cache = Latent(config, type);
  if (!HasIndexer(config)) cache.pop_back();
  return cache;
}

LayerCache Dots3Latent(CacheSettings& config, std::string_view type) {
  if (!config.IsList("per_layer_config")) throw UnknownCache("it gives no per_layer_config");
  config.UseLayerSettings("per_layer_config");
  config.Ignore("num_attention_heads q_lora_rank");
  LayerCache cache = Latent(config, type);
  if (type == kIndexed) cache.back().is_float32 = true;
  return cache;
}

// The indexer pools a few tokens into one key. Those that wait for it keep a key and a gate.
LayerCache Glm5Latent(CacheSettings& config, std::string_view) {
  config.Ignore(kExpandedHeads);
  config.Expect({"qk_rope_head_dim"}, 0);
  LayerCache cache = {{config.Size({"kv_lora_rank"})}};
  const int64_t size = config.Size({"index_head_dim"});
  const int64_t pool = config.Size({"index_kpool"});
  if (!HasIndexer(config)) return cache;
  cache.push_back({.width = size, .compression = pool});
  cache.push_back(CacheTensor::State(2 * pool * size));
  return cache;
}

LayerCache MistralLargeLatent(CacheSettings& config, std::string_view type) {
  const LayerCache whole = Latent(config, type);
  const std::optional<int64_t> source = config.LayerNumber("kv_source_layers");
  const std::optional<int64_t> has_rope = config.LayerNumber("no_rope_layers");
  if (!source || !has_rope) throw UnknownCache("it gives no kv_source_layers or no_rope_layers");
  LayerCache cache;
  if (source == config.layer())
    cache.assign(whole.begin(), whole.begin() + (has_rope != 0 ? 2 : 1));
  if (HasIndexer(config)) cache.push_back(whole.back());
  return cache;
}

// Beside its window, a layer keeps an entry for every few tokens. The tokens that wait for the next
// entry keep a value and a gate each, and light compression overlaps two groups, at twice the
// width.
LayerCache Compressed(CacheSettings& config, std::string_view type) {
  config.Ignore("num_key_value_heads");
  const int64_t size = config.Size({"head_dim"});
  LayerCache cache = KeysAndValues(1, size);
  if (type == kSliding) return cache;
  const bool is_light = type == kLightlyCompressed;
  const int64_t rate = config.Size({"compress_rates." + std::string(type)});
  if (rate == 1) throw UnknownCache("it has a rate of compression of 1");
  const int64_t width = size + (is_light ? config.Size({"index_head_dim"}) : 0);
  cache.push_back({.width = width, .compression = rate});
  cache.push_back(CacheTensor::State(2 * rate * width * (is_light ? 4 : 1)));
  return cache;
}

LayerCache NoState(CacheSettings&) { return {}; }

LayerCache Mamba(CacheSettings& config) {
  const int64_t inner =
      config.Number({"intermediate_size"}) ? config.Size({"intermediate_size"}) : Expanded(config);
  return StateSpace(inner, 0, config.Size({"state_size"}), config.Size({"conv_kernel"}));
}

LayerCache Mamba2(CacheSettings& config) {
  config.Ignore("num_heads head_dim");
  return StateSpace(Expanded(config), config.Size({"n_groups"}), config.Size({"state_size"}),
                    config.Size({"conv_kernel"}));
}

LayerCache JambaState(CacheSettings& config) {
  return StateSpace(Expanded(config), 0, config.Size({"mamba_d_state"}),
                    config.Size({"mamba_d_conv"}));
}

LayerCache BambaState(CacheSettings& config) { return GroupedStateSpace(config, Expanded(config)); }

LayerCache FalconH1State(CacheSettings& config) {
  const int64_t expanded = Expanded(config);
  return GroupedStateSpace(config, config.Number({"mamba_d_ssm"}).value_or(expanded));
}

LayerCache NemotronState(CacheSettings& config) {
  if (!IsOneOf(config.Text("mamba_ssm_cache_dtype"), {"", "float32"})) {
    throw UnknownCache("its mamba_ssm_cache_dtype is not understood");
  }
  return StateSpace(config.Size({"mamba_num_heads"}) * config.Size({"mamba_head_dim"}),
                    config.Size({"n_groups", "mamba_n_groups"}), config.Size({"ssm_state_size"}),
                    config.Size({"conv_kernel", "mamba_d_conv"}));
}

LayerCache GatedDelta(CacheSettings& config) {
  if (!IsOneOf(config.Text("mamba_ssm_dtype"), {"", "float32"})) {
    throw UnknownCache("its mamba_ssm_dtype is not understood");
  }
  const int64_t key_size = config.Size({"linear_key_head_dim"});
  const int64_t keys = config.Size({"linear_num_key_heads"}) * key_size;
  const int64_t values =
      config.Size({"linear_num_value_heads"}) * config.Size({"linear_value_head_dim"});
  return Recurrent(2 * keys + values, config.Size({"linear_conv_kernel_dim"}), key_size * values);
}

// Some layers, counted from 1, also convolve the embeddings of n-grams, and keep the last ids.
LayerCache Qwen4State(CacheSettings& config) {
  constexpr int64_t kLargestFactor = 256;
  constexpr int64_t kFloatsInAnId = 2;
  LayerCache cache = GatedDelta(config);
  if (!HasLayer(config.Numbers("ple_layer_ids"), config.layer() + 1)) return cache;
  const int64_t ngram = config.Size({"ngram_size"}, kLargestFactor);
  const int64_t inputs = (config.Size({"ple_conv_kernel_size"}, kLargestFactor) - 1) * ngram;
  const int64_t channels = config.Size({"hc_count"}, kLargestFactor) * HiddenSize(config);
  cache.push_back(CacheTensor::State(inputs * channels));
  cache.push_back(CacheTensor::Float32State((ngram - 1) * kFloatsInAnId));
  return cache;
}

LayerCache KimiDelta(CacheSettings& config) {
  return SquareDelta(
      config.Size({"linear_num_heads", "linear_attn_config.num_heads"}),
      config.Size({"linear_head_dim", "linear_attn_config.head_dim"}),
      config.Size({"linear_conv_kernel_dim", "linear_attn_config.short_conv_kernel_size"}));
}

LayerCache BailingDelta(CacheSettings& config) {
  return SquareDelta(config.Size({"linear_num_heads"}), config.Size({"linear_head_dim"}),
                     config.Size({"linear_conv_kernel_dim", "short_conv_kernel_size"}));
}

LayerCache Lightning(CacheSettings& config) {
  return {CacheTensor::State(QueryHeads(config) * HeadDim(config) * HeadDim(config))};
}

LayerCache ShortConvolution(CacheSettings& config) {
  return {CacheTensor::State(HiddenSize(config) * config.Size({"conv_L_cache"}))};
}

LayerCache Rwkv(CacheSettings& config) {
  const int64_t size = HiddenSize(config);
  config.Expect({"attention_hidden_size"}, size);
  return Recurrent(size, 2, 3 * size);
}

}  // namespace libpager::transformers
