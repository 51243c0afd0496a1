#include "libpager/model/hyperparameters.h"

#include "libpager/base/error.h"
#include "libpager/model/file_name.h"
#include "libpager/model/names.h"

namespace libpager {
namespace {

// Larger values are nonsense, and the product of three would overflow.
constexpr int64_t kLargestCount = int64_t{1} << 20;
constexpr int64_t kLargestContext = int64_t{1} << 32;

// The settings under one prefix.
class Scope {
 public:
  Scope(const Settings& settings, std::string prefix)
      : settings_(settings), prefix_(std::move(prefix)) {}

  const Settings::Values& operator[](std::string_view key) const {
    return settings_.Find(prefix_ + std::string(key));
  }

  // The first of `keys` with a sensible value. Of a value for each layer, the largest.
  std::optional<int64_t> Count(Words keys, int64_t largest = kLargestCount) const {
    for (const std::string_view key : keys) {
      const std::vector<int64_t>& values = (*this)[key].integers;
      const int64_t value = values.empty() ? 0 : std::ranges::max(values);
      if (value > 0 && value <= largest) return value;
    }
    return std::nullopt;
  }

  bool IsSet(std::string_view key) const { return Count({key}).has_value(); }

 private:
  const Settings& settings_;
  std::string prefix_;
};

std::optional<int64_t> IfPositive(int64_t value) {
  return value > 0 ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> Divide(std::optional<int64_t> whole, std::optional<int64_t> parts) {
  return whole && parts ? IfPositive(*whole / *parts) : std::nullopt;
}

// A model that also sees or hears keeps its language model's settings apart.
Scope FindLanguageModel(const Settings& config) {
  for (const char* prefix :
       {"text_config.", "llm_config.", "language_config.", "thinker_config.text_config."}) {
    const auto next = config.entries().lower_bound(prefix);
    if (next != config.entries().end() && next->first.starts_with(prefix)) return {config, prefix};
  }
  return {config, ""};
}

std::optional<int64_t> CountCachingLayers(const Scope& config) {
  for (const std::string_view key : {"layer_types", "layers_block_type"}) {
    const std::vector<std::string>& types = config[key].strings;
    if (types.empty()) continue;
    return IfPositive(std::ranges::count_if(types, [](const std::string& type) {
      return !ContainsAny(type, {"linear", "mamba", "conv", "recurrent"});
    }));
  }
  const auto layers = config.Count({"num_decoder_layers", "decoder_layers", "num_hidden_layers",
                                    "n_layer", "n_layers", "num_layers"});
  return Divide(layers, config.Count({"full_attention_interval", "attn_layer_period"}).value_or(1));
}

std::optional<int64_t> ElementBytes(const Scope& config) {
  for (const std::string_view key : {"dtype", "torch_dtype"}) {
    for (const std::string& dtype : config[key].strings) {
      if (IsOneOf(dtype, {"bfloat16", "float16"})) return 2;
      if (dtype == "float32") return 4;
    }
  }
  return std::nullopt;
}

AttentionGeometry AttentionFromConfig(const Scope& config) {
  const auto heads = config.Count(
      {"decoder_attention_heads", "num_attention_heads", "n_head", "n_heads", "num_heads"});
  AttentionGeometry attention{
      .layers = CountCachingLayers(config),
      .kv_heads = config.Count({"num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv"}),
      .key_size = config.Count({"head_dim", "d_kv", "kv_channels"}),
      .max_context = config.Count({"max_position_embeddings", "max_target_positions", "n_positions",
                                   "max_seq_len", "seq_length", "n_ctx"},
                                  kLargestContext),
      .element_bytes = ElementBytes(config),
  };
  if (config.IsSet("multi_query") && !config.IsSet("new_decoder_architecture"))
    attention.kv_heads = 1;
  if (!attention.kv_heads) attention.kv_heads = heads;
  if (!attention.key_size) {
    attention.key_size = Divide(config.Count({"hidden_size", "n_embd", "d_model", "dim"}), heads);
  }
  if (const auto rank = config.Count({"kv_lora_rank"})) {
    const int64_t rotary = config.Count({"qk_rope_head_dim"}).value_or(0);
    attention.latent_size = *rank + rotary;
    if (const auto plain = config.Count({"qk_nope_head_dim"})) attention.key_size = *plain + rotary;
  }
  attention.value_size = config.Count({"v_head_dim"});
  if (!attention.value_size) attention.value_size = attention.key_size;
  return attention;
}

}  // namespace

Settings ReadConfig(Checkpoint& checkpoint) {
  const std::string& first = checkpoint.files.front()->path();
  // An adapter may lie beside the config of the model that it adapts.
  if (checkpoint.format == FileFormat::kGguf || BaseName(first).starts_with("adapter_")) return {};
  for (const char* name : {"config.json", "params.json"}) {
    const std::string path = JoinPath(FolderOf(first), name);
    if (!Exists(path)) continue;
    try {
      return Settings::FromJsonFile(path);
    } catch (const Error& error) {
      checkpoint.warnings.push_back(
          Format("{}; what it says about the model is unknown", error.what()));
    }
  }
  return {};
}

Hyperparameters FromConfig(const Settings& config) {
  const Scope text = FindLanguageModel(config);
  const Scope root(config, "");
  const std::string class_name = config.String("architectures");
  Hyperparameters declared{
      .architecture = config.String("model_type"),
      .experts = text.Count({"num_local_experts", "num_experts", "n_routed_experts",
                             "moe_num_experts", "moe.num_experts"}),
      .active_experts =
          text.Count({"num_experts_per_tok", "experts_per_token", "num_experts_per_token",
                      "top_k_experts", "moe_k", "moe.num_experts_per_tok"}),
      .is_headless = !class_name.empty() && !class_name.ends_with("LM") &&
                     !ContainsAny(class_name, {"LMHead", "Generation", "PreTraining"}),
  };
  if (declared.architecture.empty()) declared.architecture = config.String("_class_name");
  for (const Scope& scope : {root, text}) {
    const std::vector<int64_t>& flag = scope["tie_word_embeddings"].integers;
    if (!flag.empty() && !declared.ties_embedding) declared.ties_embedding = flag.front() != 0;
  }
  // A diffusion network has heads and layers too, but keeps no cache.
  if (config.String("_diffusers_version").empty()) {
    declared.attention = AttentionFromConfig(text);
    if (!declared.attention.element_bytes) declared.attention.element_bytes = ElementBytes(root);
  }
  return declared;
}

Hyperparameters FromGgufKeys(const Settings& keys) {
  Hyperparameters declared{.architecture = keys.String("general.architecture")};
  const Scope model(keys, declared.architecture + ".");
  declared.experts = model.Count({"expert_count"});
  declared.active_experts = model.Count({"expert_used_count"});
  declared.is_headless = ContainsAny(declared.architecture, {"bert", "encoder", "clip"});

  AttentionGeometry& attention = declared.attention;
  // A hybrid lists the heads of each layer, with 0 for a recurrent one.
  const std::vector<int64_t>& heads_by_layer = model["attention.head_count_kv"].integers;
  attention.layers = heads_by_layer.size() > 1
                         ? IfPositive(std::ranges::count_if(
                               heads_by_layer, [](int64_t heads) { return heads > 0; }))
                         : Divide(model.Count({"block_count"}),
                                  model.Count({"full_attention_interval"}).value_or(1));
  attention.kv_heads = model.Count({"attention.head_count_kv", "attention.head_count"});
  const auto even_share =
      Divide(model.Count({"embedding_length"}), model.Count({"attention.head_count"}));
  attention.key_size = model.Count({"attention.key_length"});
  attention.value_size = model.Count({"attention.value_length"});
  if (!attention.key_size) attention.key_size = even_share;
  if (!attention.value_size) attention.value_size = even_share ? even_share : attention.key_size;
  // Files from before this key hold the expanded heads, which is what engines then cache.
  if (model.IsSet("attention.key_length_mla")) attention.latent_size = attention.key_size;
  attention.max_context = model.Count({"context_length"}, kLargestContext);
  return declared;
}

}  // namespace libpager
