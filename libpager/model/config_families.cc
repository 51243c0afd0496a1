// tests/tools/test_kv_cache.py runs these in transformers, and compares the caches.
#include "libpager/model/config_families.h"

#include <algorithm>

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

// How many layers there are.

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

// A layer's type, in a config that does not list them.

std::string_view Unlisted(CacheSettings&) { throw UnknownCache("it gives no layer_types"); }

std::string_view UniformIfEnabled(CacheSettings& config) {
  return config.Flag("use_sliding_window") && HasWindow(config) ? kSliding : kFull;
}

std::string_view AllFull(CacheSettings&) { return kFull; }
std::string_view AllIndexed(CacheSettings&) { return kIndexed; }
std::string_view AllLinear(CacheSettings&) { return kLinear; }
std::string_view AllHybrid(CacheSettings&) { return kHybrid; }

template <int64_t kPeriod>
std::string_view FullEvery(CacheSettings& config) {
  config.Expect({"sliding_window_pattern"}, kPeriod);
  return (config.layer() + 1) % kPeriod == 0 ? kFull : kSliding;
}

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

// What attention keeps.

LayerCache MultiHead(CacheSettings& config, std::string_view) {
  const int64_t heads = QueryHeads(config);
  const int64_t size = HiddenSize(config) / heads;
  config.Expect({"num_key_value_heads"}, heads);
  config.Expect({"head_dim"}, size);
  return KeysAndValues(heads, size);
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

// What a recurrent layer keeps.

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

constexpr std::string_view kKvHeadsOptional = R"({"num_key_value_heads": null})";
constexpr std::string_view kFullAndLinear = "full_attention linear_attention";

constexpr Family kFamilies[] = {
    // Keys and values for every head.
    {.names = "biogpt bloom codegen ctrl git gpt-sw3 gpt2 gpt_neox gpt_neox_japanese gptj opt "
              "persimmon xglm",
     .attention = MultiHead},
    {.names = "gpt_neo",
     .attention = MultiHead,
     .harmless = "attention_layers attention_types window_size"},
    {.names = "mpt",
     .attention = MultiHead,
     .harmless = "attn_config.alibi attn_config.attn_type attn_config.model_type "
                 "attn_config.return_dict attn_config.dtype attn_config.torch_dtype "
                 "attn_config.transformers_version"},
    {.names = "bert bert-generation big_bird camembert data2vec-text electra ernie megatron-bert "
              "rembert roberta roberta-prelayernorm roc_bert roformer xlm-roberta xlm-roberta-xl "
              "xmod",
     .attention = MultiHead,
     .may_be_encoder = true,
     .harmless = "attention_type"},
    {.names = "bart bigbird_pegasus blenderbot blenderbot-small marian mbart mvp pegasus plbart "
              "whisper",
     .count = DecoderLayers,
     .attention = MultiHead,
     .defaults = R"({"is_encoder_decoder": true})",
     .harmless = "attention_type"},
    {.names = "trocr", .count = DecoderLayers, .attention = MultiHead},
    {.names = "modernbert-decoder",
     .layout = Unlisted,
     .attention = MultiHead,
     .harmless = "local_attention"},
    {.names = "falcon gpt_bigcode",
     .attention = MultiQuery,
     .defaults = R"({"multi_query": true})",
     .harmless = "pad_key_length"},

    // Grouped queries, in layers that are all alike.
    {.names = "llama",
     .defaults = R"({"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32,
                     "num_key_value_heads": null})"},
    {.names = "mistral",
     .defaults = R"({"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32,
                     "num_key_value_heads": 8, "sliding_window": 4096})"},
    {.names = "apertus apertus1p5_text arcee aria_text cohere diffllama doge "
              "flex_olmo granite granitemoe granitemoeshared hunyuan_v1_dense hunyuan_v1_moe "
              "hyperclovax jais2 nanochat nemotron olmo olmo2 olmoe phi phi3",
     .defaults = kKvHeadsOptional,
     .harmless = "keep_window_size full_attn_mod attention_head_dim"},
    {.names = "bitnet emu3_text_model ernie4_5_moe ernie4_5_vl_moe_text exaone glm4_moe "
              "glm4v_moe_text glm4v_text glm_ocr_text granite_docling_text ministral mixtral "
              "phi4_multimodal phimoe qwen3_vl_moe_text stablelm starcoder2"},
    {.names = "cosmos3_edge_text ernie4_5 glm glm4 helium hy_v3 internlm3 iquestcoder minicpm5_moe "
              "ministral3 molmo2_text molmo3_text paddleocr_vl_text param2moe "
              "qwen3_vl_text sarvam_moe seed_oss solar_open",
     .attention = GroupedWithHeadDim},
    {.names = "minimax_m2", .attention = GroupedWithHeadDim, .harmless = "attn_type_list"},
    {.names = "gemma",
     .attention = GroupedWithHeadDim,
     .defaults = R"({"head_dim": 256})",
     .harmless = "use_bidirectional_attention"},
    {.names = "deepseek_ocr2_text", .attention = GroupedEvenly, .defaults = kKvHeadsOptional},
    {.names = "moshi", .defaults = R"({"num_key_value_heads": null, "sliding_window": 3000})"},
    {.names = "dbrx",
     .attention = DbrxHeads,
     .harmless = "attn_config.model_type attn_config.return_dict attn_config.dtype "
                 "attn_config.torch_dtype attn_config.transformers_version"},
    {.names = "jetmoe", .attention = JetMoeHeads},

    // Some layers have a window.
    {.names = "qwen2 qwen2_5_vl_text qwen2_vl_text",
     .layout = SlidingFromALayer,
     .defaults = R"({"use_sliding_window": false, "sliding_window": 4096})"},
    {.names = "qwen3",
     .layout = SlidingFromALayer,
     .attention = GroupedWithHeadDim,
     .defaults = R"({"use_sliding_window": false, "sliding_window": 4096, "head_dim": 128})"},
    {.names = "qwen3_moe", .layout = UniformIfEnabled, .defaults = R"({"sliding_window": 4096})"},
    {.names = "qwen2_moe smollm3",
     .layout = FullUnlessEnabled,
     .defaults = R"({"use_sliding_window": false})"},
    {.names = "gemma2",
     .layout = FullEvery<2>,
     .attention = GroupedWithHeadDim,
     .defaults = R"({"head_dim": 256, "sliding_window": 4096})",
     .harmless = "use_bidirectional_attention sliding_window_size"},
    {.names = "gpt_oss vaultgemma", .layout = FullEvery<2>, .attention = GroupedWithHeadDim},
    {.names = "gemma3_text",
     .layout = SlidingByPattern,
     .attention = GroupedWithHeadDim,
     .defaults = R"({"num_hidden_layers": 26, "num_key_value_heads": 4, "head_dim": 256,
                     "sliding_window": 4096, "sliding_window_pattern": 6})"},
    {.names = "gemma3n_text", .layout = FullEvery<5>, .attention = Gemma3nHeads},
    {.names = "gemma4_text gemma4_unified_text",
     .layout = Gemma4Layout,
     .attention = Gemma4Heads,
     .defaults = R"({"global_head_dim": 512, "num_kv_shared_layers": 0})"},
    {.names = "cohere2 exaone4 exaone_moe",
     .layout = SlidingByPattern,
     .defaults = R"({"sliding_window_pattern": 4})",
     .harmless = "order_of_interleaved_layers layer_switch"},
    {.names = "olmo3", .layout = FullEvery<4>},
    {.names = "llama4_text",
     .layout = ChunkedWithRope,
     .attention = GroupedWithHeadDim,
     .defaults = R"({"attention_chunk_size": 8192, "no_rope_layer_interval": 4})"},
    {.names = "cohere_compass_text dots1 ergo granite_swa granitemoe_swa", .layout = Unlisted},
    {.names = "afmoe beam cohere2_moe cwm flint kolibri1 laguna mellum muse_glimmer_text "
              "muse_spark_text step3p5",
     .layout = Unlisted,
     .attention = GroupedWithHeadDim},
    {.names = "mimo_v2_flash", .layout = Unlisted, .attention = MimoHeads},

    // Latent and sparse attention.
    {.names =
         "axk1 deepseek_v2 deepseek_v3 glm4_moe_lite kimi_k2 minicpm3 mistral4 sarvam_mla youtu",
     .attention = Latent},
    {.names = "longcat_flash",
     .count = LongCatLayers,
     .attention = TwoLatents,
     .harmless = "attention_method"},
    {.names = "axk2 deepseek_v32",
     .layer_types = kIndexed,
     .layout = AllIndexed,
     .attention = Latent},
    {.names = "glm_moe_dsa",
     .layer_types = kIndexed,
     .layout = AllIndexed,
     .attention = LatentWithSharedIndexers,
     .defaults = R"({"index_topk_freq": 1})"},
    {.names = "hy_v4",
     .layer_types = kIndexed,
     .layout = AllIndexed,
     .attention = LatentWithSharedIndexers},
    {.names = "mistral_large4_text",
     .layer_types = kIndexed,
     .layout = AllIndexed,
     .attention = MistralLargeLatent},
    {.names = "dots3_note_text",
     .layer_types = "full_attention indexed_attention sliding_attention",
     .layout = Unlisted,
     .attention = Dots3Latent},
    {.names = "minimax_m3_vl_text",
     .layer_types = "full_attention indexed_attention",
     .layout = AllFull,
     .attention = MiniMax3Heads},
    {.names = "deepseek_v4",
     .layer_types = "sliding_attention compressed_sparse_attention heavily_compressed_attention",
     .layout = DeepSeek4Layout,
     .attention = Compressed,
     .defaults = R"({"compress_rates": {"compressed_sparse_attention": 4,
                                        "heavily_compressed_attention": 128}})"},

    // Recurrent layers, alone or among others.
    {.names = "falcon_mamba mamba", .layer_types = kLinear, .layout = AllLinear, .state = Mamba},
    {.names = "mamba2", .layer_types = kLinear, .layout = AllLinear, .state = Mamba2},
    {.names = "rwkv", .layer_types = kLinear, .layout = AllLinear, .state = Rwkv},
    {.names = "jamba",
     .layer_types = kFullAndLinear,
     .layout = JambaLayout,
     .state = JambaState,
     .defaults = R"({"attn_layer_offset": 4})"},
    {.names = "bamba", .layer_types = kFullAndLinear, .layout = BambaLayout, .state = BambaState},
    {.names = "granitemoehybrid",
     .layer_types = kFullAndLinear,
     .layout = Unlisted,
     .state = BambaState},
    {.names = "falcon_h1",
     .layer_types = kHybrid,
     .layout = AllHybrid,
     .state = FalconH1State,
     .defaults = R"({"mamba_d_ssm": 1024})",
     .harmless = "mamba_use_mlp ssm_multipliers"},
    {.names = "zamba",
     .layer_types = "hybrid linear_attention",
     .layout = Unlisted,
     .attention = ZambaHeads,
     .state = JambaState,
     .harmless = "attention_hidden_size n_mamba_heads"},
    {.names = "zamba2",
     .layer_types = "hybrid linear_attention",
     .layout = Unlisted,
     .attention = ZambaHeads,
     .state = BambaState,
     .harmless = "attention_hidden_size kv_channels use_shared_attention_adapter"},
    {.names = "nemotron_h",
     .layer_types = "full_attention linear_attention mlp moe",
     .count = ListedLayers,
     .layout = NemotronLayout,
     .attention = GroupedWithHeadDim,
     .state = NemotronState,
     .defaults = R"({"head_dim": 128})",
     .harmless = "sliding_window attention_head_dim mamba_num_groups mamba_state_dim"},
    {.names = "qwen3_5_moe_text qwen3_5_text qwen3_next",
     .layer_types = kFullAndLinear,
     .layout = LinearByInterval,
     .attention = GroupedWithHeadDim,
     .state = GatedDelta,
     .defaults = R"({"full_attention_interval": 4})"},
    {.names = "qwen4_exp_text qwen4_moe_text qwen4_text",
     .layer_types = "indexed_attention linear_attention",
     .layout = Unlisted,
     .attention = Qwen4Heads,
     .state = Qwen4State},
    {.names = "olmo_hybrid",
     .layer_types = kFullAndLinear,
     .layout = Unlisted,
     .state = GatedDelta},
    {.names = "lara_mini",
     .layer_types = "full_attention sliding_attention linear_attention",
     .layout = Unlisted,
     .attention = GroupedWithHeadDim,
     .state = GatedDelta},
    {.names = "kimi_linear",
     .layer_types = kFullAndLinear,
     .layout = KimiLayout,
     .attention = Latent,
     .state = KimiDelta,
     .harmless = "linear_attn_config.kda_layers linear_attn_config.full_attn_layers"},
    {.names = "glm5_next_text",
     .layer_types = "indexed_attention linear_attention",
     .layout = Unlisted,
     .attention = Glm5Latent,
     .state = KimiDelta,
     .harmless = "linear_lower_bound"},
    {.names = "bailing_hybrid",
     .layer_types = kFullAndLinear,
     .layout = Unlisted,
     .attention = Latent,
     .state = BailingDelta},
    {.names = "minimax",
     .layer_types = kFullAndLinear,
     .layout = Unlisted,
     .state = Lightning,
     .harmless = "full_attn_alpha_factor full_attn_beta_factor linear_attn_alpha_factor "
                 "linear_attn_beta_factor"},
    {.names = "lfm2 lfm2_moe",
     .layer_types = kFullAndLinear,
     .layout = Lfm2Layout,
     .state = ShortConvolution,
     .harmless = "num_heads conv_dim conv_dim_out"},
    {.names = "lfm3",
     .layer_types = "full_attention sliding_attention linear_attention",
     .layout = Unlisted,
     .attention = GroupedWithHeadDim,
     .state = ShortConvolution},
    {.names = "inkling2_text inkling_text",
     .layer_types = "hybrid hybrid_sliding",
     .layout = Unlisted,
     .attention = InklingHeads},
};

// The language model of each has the same name, with "_text" after it.
constexpr std::string_view kWrappersOfTheirOwn =
    "apertus1p5 aria cohere_compass cosmos3_edge deepseek_ocr2 dots3_note ernie4_5_vl_moe gemma3n "
    "gemma4 gemma4_unified glm4v_moe glm5_next glm_ocr granite_docling inkling2 llama4 "
    "minimax_m3_vl mistral_large4 molmo2 molmo3 muse_glimmer muse_spark paddleocr_vl qwen2_5_vl "
    "qwen2_vl qwen3_5_moe qwen3_vl_moe qwen4_exp qwen4_moe qwen4";

struct Wrappers {
  std::string_view language_model;
  std::string_view names;
};

constexpr Wrappers kWrappers[] = {
    {"cohere2", "aya_vision cohere2_vision"},
    {"deepseek_v3", "kimi_k25"},
    {"emu3_text_model", "emu3"},
    {"exaone4", "exaone4_5"},
    {"gemma", "paligemma"},
    {"gemma3_text", "gemma3 shieldgemma2"},
    {"glm4v_text", "glm46v glm4v glmga"},
    {"hyperclovax", "hyperclovax_vision_v2"},
    {"inkling_text", "inkling_mm_model"},
    {"lfm2", "lfm2_vl"},
    {"lfm3", "lfm3_vl"},
    {"llama",
     "deepseek_vl deepseek_vl_hybrid idefics3 janus llava llava_next llava_next_video smolvlm "
     "video_llava vipllava"},
    {"mistral", "idefics2 mistral3"},
    {"nemotron_h", "nemotron_h_omni"},
    {"persimmon", "fuyu"},
    {"qwen2", "got_ocr2 internvl llava_onevision ovis2 pp_chart2table video_llama_3"},
    {"qwen3", "lighton_ocr llava_onevision1_5 moss_transcribe_diarize ovis2_5 qianfan_ocr"},
    {"qwen3_5_text", "minicpm_ocr minicpmv4_6 minicpmv4_7 qwen3_5"},
    {"qwen3_vl_text", "cosmos3_omni qwen3_vl"},
    {"step3p5", "step3p7"},
};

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

std::string_view Uniform(CacheSettings& config) {
  if (HasWindow(config)) return kSliding;
  return config.Number({"attention_chunk_size"}, CacheSettings::kLargestWindow) ? kChunked : kFull;
}

LayerCache Grouped(CacheSettings& config, std::string_view) {
  return KeysAndValues(KvHeads(config), HeadDim(config));
}

LayerCache NoState(CacheSettings&) { return {}; }

const Family* FamilyOf(std::string_view model_type) {
  for (const Family& family : kFamilies) {
    if (IsListed(model_type, family.names)) return &family;
  }
  return nullptr;
}

std::string LanguageModelOf(std::string_view model_type) {
  if (IsListed(model_type, kWrappersOfTheirOwn)) return std::string(model_type) + "_text";
  for (const Wrappers& wrappers : kWrappers) {
    if (IsListed(model_type, wrappers.names)) return std::string(wrappers.language_model);
  }
  return {};
}

}  // namespace libpager::transformers
