// GGUF keys leave much to the engine's code for each architecture, such as which layers slide. The
// table here says what llama.cpp does with them.
#include "libpager/base/units.h"
#include "libpager/model/cache_settings.h"

namespace libpager::llama_cpp {
namespace {

// A sliding window's cells also hold the batch of tokens that is being computed.
constexpr int64_t kMicroBatch = 512;
constexpr int64_t kCellPadding = 256;

constexpr std::string_view kWindowKey = "attention.sliding_window";
constexpr std::string_view kPatternKey = "attention.sliding_window_pattern";

// Which layers have a sliding window. Each returns the selected layer's, or 0.

int64_t NoWindow(CacheSettings&) { return 0; }

int64_t DeclaredWindow(CacheSettings& keys) {
  return keys.Number({kWindowKey}, CacheSettings::kLargestWindow).value_or(0);
}

// The file has one, and llama.cpp keeps every token all the same.
int64_t UnusedWindow(CacheSettings& keys) {
  keys.Ignore(kWindowKey);
  return 0;
}

int64_t ListedWindow(CacheSettings& keys) {
  if (!keys.IsList(kPatternKey)) throw UnknownCache("it gives no list {}", kPatternKey);
  const int64_t window = keys.Size({kWindowKey}, CacheSettings::kLargestWindow);
  return keys.LayerNumber(kPatternKey) != 0 ? window : 0;
}

enum Place { kFullLast, kFullFirst };

// One layer in every period sees everything. The file may give another period, or a list.
template <int64_t kPeriod, Place kPlace = kFullLast>
int64_t PeriodicWindow(CacheSettings& keys) {
  const int64_t window = DeclaredWindow(keys);
  if (keys.IsList(kPatternKey)) return keys.LayerNumber(kPatternKey) != 0 ? window : 0;
  const int64_t period = keys.Number({kPatternKey}).value_or(kPeriod);
  const bool is_full = period > 0 && (keys.layer() + (kPlace == kFullLast ? 1 : 0)) % period == 0;
  return is_full ? 0 : window;
}

// The file only turns it on or off.
template <int64_t kWindow, Place kPlace>
int64_t FixedWindow(CacheSettings& keys) {
  return PeriodicWindow<4, kPlace>(keys) > 0 ? kWindow : 0;
}

int64_t Exaone4Window(CacheSettings& keys) {
  const int64_t window = PeriodicWindow<4>(keys);
  return keys.layer_count() == 64 ? window : 0;
}

// What attention keeps.

int64_t KvHeads(CacheSettings& keys) {
  const std::optional<int64_t> heads = keys.LayerNumber("attention.head_count");
  const std::optional<int64_t> kv_heads = keys.LayerNumber("attention.head_count_kv");
  if (!heads && !kv_heads) throw UnknownCache("it gives no attention.head_count");
  return kv_heads ? *kv_heads : *heads;
}

int64_t FirstLayersHeads(CacheSettings& keys) {
  const std::vector<int64_t>& heads = keys.Numbers("attention.head_count");
  if (heads.empty() || heads[0] == 0 || heads[0] > CacheSettings::kLargestSize) {
    throw UnknownCache("it gives no attention.head_count for its first layer");
  }
  return heads[0];
}

int64_t HeadSize(CacheSettings& keys, const std::string& key, bool slides) {
  const std::optional<int64_t> size = keys.Number({key});
  const std::optional<int64_t> in_window = keys.Number({key + "_swa"});
  if (slides && in_window) return *in_window;
  return size ? *size : keys.Size({"embedding_length"}) / FirstLayersHeads(keys);
}

LayerCache Heads(CacheSettings& keys, bool slides) {
  const int64_t heads = KvHeads(keys);
  if (heads == 0) return {};
  return {{heads * HeadSize(keys, "attention.key_length", slides)},
          {heads * HeadSize(keys, "attention.value_length", slides)}};
}

// The values are a part of the keys. Files from before these two keys hold the expanded heads.
LayerCache Latent(CacheSettings& keys, bool slides) {
  const bool has_key = keys.Flag("attention.key_length_mla");
  const bool is_latent = keys.Flag("attention.value_length_mla") && has_key;
  LayerCache cache = Heads(keys, slides);
  if (is_latent && !cache.empty()) cache.pop_back();
  return cache;
}

// Sparse attention picks its tokens by keys of its own, which some layers borrow. An indexer that
// pools its keys has several rows for each token.
template <int64_t kRows>
LayerCache IndexedLatent(CacheSettings& keys, bool slides) {
  LayerCache cache = Latent(keys, slides);
  if (!keys.Flag("attention.indexer.top_k")) return cache;
  const std::optional<int64_t> has_indexer = keys.LayerNumber("attention.indexer.types");
  if (!has_indexer) throw UnknownCache("it gives no attention.indexer.types");
  if (kRows > 1) keys.Ignore("attention.indexer.kpool");
  const int64_t width = kRows * keys.Size({"attention.indexer.key_length"});
  if (has_indexer != 0 && slides) throw UnknownCache("it has an indexer in a sliding layer");
  if (has_indexer != 0 && !cache.empty()) cache.push_back({width});
  return cache;
}

// Without the list, every layer has an indexer only in the releases that have a shorter context.
LayerCache GlmLatent(CacheSettings& keys, bool slides) {
  constexpr int64_t kContextOfSharedIndexers = int64_t{1} << 20;
  if (keys.Has("attention.indexer.types") ||
      keys.Size({"context_length"}, CacheSettings::kLargestWindow) >= kContextOfSharedIndexers) {
    return IndexedLatent<1>(keys, slides);
  }
  LayerCache cache = Latent(keys, slides);
  cache.push_back({keys.Size({"attention.indexer.key_length"})});
  return cache;
}

LayerCache MappedLatent(CacheSettings& keys, bool slides) {
  LayerCache cache = IndexedLatent<1>(keys, slides);
  const int64_t source = keys.LayerNumber("attention.kv_source_map").value_or(keys.layer());
  if (source != keys.layer() && !cache.empty()) cache.erase(cache.begin());
  return cache;
}

// The indexer's cache has room for a head of values too.
LayerCache MiniMax3Heads(CacheSettings& keys, bool slides) {
  LayerCache cache = Heads(keys, slides);
  const int64_t width = keys.Size({"attention.indexer.key_length"}) +
                        HeadSize(keys, "attention.value_length", slides);
  const bool is_sparse = keys.layer() >= keys.Number({"leading_dense_block_count"}).value_or(0);
  if (keys.LayerNumber("attention.indexer.types").value_or(is_sparse) != 0)
    cache.push_back({width});
  return cache;
}

LayerCache Qwen4Heads(CacheSettings& keys, bool slides) {
  LayerCache cache = Heads(keys, slides);
  const bool pools = std::ranges::any_of(keys.Numbers("attention.compress_ratios"),
                                         [](int64_t ratio) { return ratio > 0; });
  cache.push_back({(pools ? 2 : 1) * keys.Size({"attention.indexer.key_length"})});
  return cache;
}

LayerCache Gemma3nHeads(CacheSettings& keys, bool slides) {
  constexpr int64_t kLayersWithCache = 20;
  keys.Ignore("attention.shared_kv_layers");
  const LayerCache cache = Heads(keys, slides);
  return keys.layer() < kLayersWithCache ? cache : LayerCache();
}

LayerCache Gemma4Heads(CacheSettings& keys, bool slides) {
  const int64_t shared =
      keys.Number({"attention.shared_kv_layers"}, keys.layer_count() - 1).value_or(0);
  const LayerCache cache = Heads(keys, slides);
  return keys.layer() < keys.layer_count() - shared ? cache : LayerCache();
}

// How many elements a recurrent layer keeps. A convolution keeps all its inputs but one.

int64_t Mamba(CacheSettings& keys) {
  const int64_t inner = keys.Size({"ssm.inner_size"});
  const int64_t state = keys.Size({"ssm.state_size"});
  const int64_t channels = inner + 2 * keys.Number({"ssm.group_count"}).value_or(0) * state;
  return (keys.Size({"ssm.conv_kernel"}) - 1) * channels + inner * state;
}

// One layer also convolves the embeddings of n-grams, over every residual stream.
int64_t Qwen4State(CacheSettings& keys) {
  constexpr int64_t kLargestFactor = 256;
  const std::vector<int64_t>& layers = keys.Numbers("ple.layers");
  if (std::ranges::find(layers, keys.layer()) == layers.end()) return Mamba(keys);
  return Mamba(keys) + (keys.Size({"ple.conv_kernel"}, kLargestFactor) - 1) *
                           keys.Size({"ple.ngram_size"}, kLargestFactor) *
                           keys.Size({"hyper_connection.count"}, kLargestFactor) *
                           keys.Size({"embedding_length"});
}

int64_t ShortConvolution(CacheSettings& keys) {
  return (keys.Size({"shortconv.l_cache"}) - 1) * keys.Size({"embedding_length"});
}

int64_t KimiDelta(CacheSettings& keys) {
  const int64_t size = keys.Size({"kda.head_dim"});
  return FirstLayersHeads(keys) * size * (3 * (keys.Size({"ssm.conv_kernel"}) - 1) + size);
}

int64_t Lightning(CacheSettings& keys) {
  const int64_t size = HeadSize(keys, "attention.key_length", false);
  return FirstLayersHeads(keys) * size * size;
}

int64_t Rwkv(CacheSettings& keys) {
  return keys.Size({"embedding_length"}) *
         (keys.Number({"token_shift_count"}).value_or(2) + keys.Size({"wkv.head_size"}));
}

// What the selected layer is.

enum class Mixer { kAttention, kRecurrent, kBoth, kNeither };

template <Mixer kMixer>
Mixer Always(CacheSettings&) {
  return kMixer;
}

Mixer RecurrentIfHeadless(CacheSettings& keys) {
  return KvHeads(keys) == 0 ? Mixer::kRecurrent : Mixer::kAttention;
}

Mixer NemotronMixer(CacheSettings& keys) {
  const bool is_feed_forward = keys.LayerNumber("feed_forward_length").value_or(0) > 0;
  return is_feed_forward ? Mixer::kNeither : RecurrentIfHeadless(keys);
}

Mixer AttentionAtIntervals(CacheSettings& keys) {
  keys.Ignore("full_attention_interval");
  const std::optional<int64_t> listed = keys.LayerNumber("attention.recurrent_layers");
  const bool is_recurrent =
      listed ? listed != 0 : (keys.layer() + 1) % keys.Size({"full_attention_interval"}) != 0;
  return is_recurrent ? Mixer::kRecurrent : Mixer::kAttention;
}

struct Architecture {
  std::string_view names;
  int64_t (*window)(CacheSettings&) = NoWindow;
  LayerCache (*attention)(CacheSettings&, bool slides) = Heads;
  Mixer (*mixer)(CacheSettings&) = Always<Mixer::kAttention>;
  int64_t (*state)(CacheSettings&) = nullptr;
  std::string_view defaults = "{}";
};

constexpr std::string_view kWithoutCache =
    "bert dream eurobert gemma-embedding gemma-embedding2 jina-bert-v2 jina-bert-v3 llada "
    "llada-moe modern-bert neo-bert nomic-bert nomic-bert-moe rnd1 wavtokenizer-dec";

constexpr std::string_view kIndexersByDefault = R"({"attention.indexer.types": 1})";

constexpr Architecture kArchitectures[] = {
    {.names = "apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm "
              "codeshell cogvlm command-r dbrx deci deepseek deepseek2-ocr dots1 ernie4_5 "
              "ernie4_5-moe exaone falcon gemma glm4 glm4moe gpt2 gptneox granite granitemoe grok "
              "grovemoe hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 internlm2 jais jais2 k2-horizon "
              "llama "
              "maincoder minicpm minicpm3 minimax-m2 mistral3 mpt nemotron olmo olmoe openelm "
              "orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plm qwen qwen2 qwen2moe "
              "qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe refact seed_oss smollm3 stablelm "
              "starcoder starcoder2 talkie xverse",
     .window = UnusedWindow},

    {.names = "beam domynedge flint granite_swa kolibri1 maion-coder maple mimo2 muse-spark "
              "spark2_5 step35",
     .window = ListedWindow},
    {.names = "gpt-oss", .window = PeriodicWindow<2>},
    {.names = "gemma2",
     .window = PeriodicWindow<2>,
     .defaults = R"({"attention.sliding_window": 4096})"},
    {.names = "afmoe cohere2 exaone-moe limite mellum muse-glimmer olmo2",
     .window = PeriodicWindow<4>},
    {.names = "cohere2moe laguna", .window = PeriodicWindow<4, kFullFirst>},
    {.names = "gemma3", .window = PeriodicWindow<6>},
    {.names = "plamo3", .window = PeriodicWindow<8>},
    {.names = "exaone4",
     .window = Exaone4Window,
     .defaults = R"({"attention.sliding_window": 4096})"},
    {.names = "llama4",
     .window = FixedWindow<8192, kFullLast>,
     .defaults = R"({"attention.sliding_window": 8192})"},
    {.names = "smallthinker", .window = FixedWindow<4096, kFullFirst>},
    {.names = "gemma3n", .window = PeriodicWindow<5>, .attention = Gemma3nHeads},
    {.names = "gemma4", .window = ListedWindow, .attention = Gemma4Heads},

    {.names = "deepseek2 mistral4 xing4_0", .attention = Latent},
    {.names = "deepseek32", .attention = IndexedLatent<1>, .defaults = kIndexersByDefault},
    {.names = "mistral-large4", .attention = MappedLatent, .defaults = kIndexersByDefault},
    {.names = "hy_v4", .attention = IndexedLatent<1>},
    {.names = "dots3note", .window = ListedWindow, .attention = IndexedLatent<1>},
    {.names = "minimax-m3", .attention = MiniMax3Heads},
    {.names = "glm-dsa", .attention = GlmLatent},

    {.names = "mamba mamba2", .mixer = Always<Mixer::kRecurrent>, .state = Mamba},
    {.names = "arwkv7 rwkv6 rwkv6qwen2 rwkv7", .mixer = Always<Mixer::kRecurrent>, .state = Rwkv},
    {.names = "falcon-h1", .mixer = Always<Mixer::kBoth>, .state = Mamba},
    {.names = "granitehybrid jamba plamo2", .mixer = RecurrentIfHeadless, .state = Mamba},
    {.names = "nemotron_h nemotron_h_moe", .mixer = NemotronMixer, .state = Mamba},
    {.names = "clover_moe qwen35 qwen35moe qwen3next",
     .mixer = AttentionAtIntervals,
     .state = Mamba,
     .defaults = R"({"full_attention_interval": 4})"},
    {.names = "minimax-01",
     .mixer = AttentionAtIntervals,
     .state = Lightning,
     .defaults = R"({"full_attention_interval": 8})"},
    {.names = "lfm2",
     .window = DeclaredWindow,
     .mixer = RecurrentIfHeadless,
     .state = ShortConvolution},
    {.names = "lfm2moe", .mixer = RecurrentIfHeadless, .state = ShortConvolution},
    {.names = "lfm3",
     .window = ListedWindow,
     .mixer = RecurrentIfHeadless,
     .state = ShortConvolution},
    {.names = "bailingmoe3 kimi-k3 kimi-linear",
     .attention = Latent,
     .mixer = RecurrentIfHeadless,
     .state = KimiDelta},
    {.names = "kimi-k31",
     .attention = IndexedLatent<1>,
     .mixer = RecurrentIfHeadless,
     .state = KimiDelta,
     .defaults = kIndexersByDefault},
    {.names = "glm5-next",
     .attention = IndexedLatent<3>,
     .mixer = RecurrentIfHeadless,
     .state = KimiDelta,
     .defaults = kIndexersByDefault},
    {.names = "qwen4exp",
     .attention = Qwen4Heads,
     .mixer = AttentionAtIntervals,
     .state = Qwen4State,
     .defaults = R"({"full_attention_interval": 4})"},
};

// They size weights or activations.
constexpr std::string_view kHarmlessKeys =
    "attention.head_count attention.head_count_kv attention.key_length attention.value_length "
    "attention.q_lora_rank attention.kv_lora_rank attention.decay_lora_rank "
    "attention.iclr_lora_rank attention.value_residual_mix_lora_rank attention.indexer.head_count "
    "attention.indexer.top_k ssm.time_step_rank ssm.dt_b_c_rms rope.freq_base_swa "
    "rope.dimension_count_swa n_deepstack_layers rescale_every_n_layers attn_res.block_size "
    "attention.indexer.block_size attention.indexer.local_blocks "
    "attention.indexer.kpool_select_tail "
    "attention.kv_lora_rank_swa attention.key_length_mla_swa attention.value_length_mla_swa "
    "ple.heads_per_ngram ple.layer_multipliers ple.head_offsets ple.head_vocab_sizes "
    "ple.eos_token_id";

LayerCache ReadLayer(const Architecture& architecture, CacheSettings& keys) {
  const Mixer mixer = architecture.mixer(keys);
  const int64_t window = architecture.window(keys);
  LayerCache cache;
  if (mixer == Mixer::kAttention || mixer == Mixer::kBoth) {
    cache = architecture.attention(keys, window > 0);
  }
  for (CacheTensor& tensor : cache) {
    if (tensor.width == 0) throw UnknownCache("its heads have no size");
    if (window > 0)
      tensor.window = static_cast<int64_t>(RoundUp(window + kMicroBatch, kCellPadding));
  }
  if (architecture.state == nullptr) return cache;
  const int64_t state = architecture.state(keys);
  if (mixer == Mixer::kRecurrent || mixer == Mixer::kBoth) {
    cache.push_back(CacheTensor::Float32State(state));
  }
  return cache;
}

std::vector<LayerCache> ReadLayers(const Settings& settings, const std::string& name) {
  if (IsListed(name, kWithoutCache)) return {};
  const Architecture* architecture = std::ranges::find_if(
      kArchitectures, [&](const Architecture& each) { return IsListed(name, each.names); });
  if (architecture == std::end(kArchitectures)) {
    throw UnknownCache("the architecture '{}' is not one whose cache is known", name);
  }
  CacheSettings keys(settings, name + ".", architecture->defaults);
  keys.Expect({"attention.causal"}, 1);
  // The last blocks may predict further tokens, and run only for speculative decoding.
  const int64_t blocks = keys.Size({"block_count"}, Settings::kLongestList);
  const int64_t count = blocks - keys.Number({"nextn_predict_layers"}, blocks - 1).value_or(0);
  std::vector<LayerCache> layers;
  for (int64_t layer = 0; layer < count; ++layer) {
    keys.SelectLayer(layer, count);
    layers.push_back(ReadLayer(*architecture, keys));
  }
  keys.Ignore(kHarmlessKeys);
  keys.CheckNothingIsLeft();
  return layers;
}

}  // namespace
}  // namespace libpager::llama_cpp

namespace libpager {

AttentionGeometry CacheFromGgufKeys(const Settings& keys, const std::string& architecture) {
  AttentionGeometry geometry{.engine = "llama.cpp"};
  // Diffusion networks and image encoders have no such key.
  if (!keys.entries().contains(architecture + ".block_count")) return geometry;
  try {
    geometry.layers = llama_cpp::ReadLayers(keys, architecture);
  } catch (const UnknownCache& unknown) {
    geometry.obstacle = unknown.what();
  }
  return geometry;
}

}  // namespace libpager
