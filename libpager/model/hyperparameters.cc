#include "libpager/model/hyperparameters.h"

#include "libpager/base/error.h"
#include "libpager/model/cache_settings.h"
#include "libpager/model/file_name.h"
#include "libpager/model/names.h"

namespace libpager {
namespace {

// Larger values are nonsense.
constexpr int64_t kLargestCount = int64_t{1} << 20;
constexpr int64_t kLargestContext = int64_t{1} << 32;

// The first of `keys` with a sensible value. Of a value for each layer, the largest.
std::optional<int64_t> FindCount(const Settings& settings, const std::string& prefix, Words keys,
                                 int64_t largest = kLargestCount) {
  for (const std::string_view key : keys) {
    const std::vector<int64_t>& values = settings.Find(prefix + std::string(key)).integers;
    const int64_t value = values.empty() ? 0 : std::ranges::max(values);
    if (value > 0 && value <= largest) return value;
  }
  return std::nullopt;
}

// A model that also sees or hears keeps its language model's settings apart.
std::string PrefixOfLanguageModel(const Settings& config) {
  for (const char* prefix :
       {"text_config.", "llm_config.", "language_config.", "thinker_config.text_config."}) {
    if (!config.Under(prefix).empty()) return prefix;
  }
  return "";
}

// The type that transformers computes in when a config names none.
const char* TypeOfWeights(const Checkpoint& checkpoint) {
  Bytes single = 0;
  Bytes other = 0;
  for (const Tensor& tensor : checkpoint.tensors) {
    (tensor.dtype == "F32" ? single : other) += tensor.bytes;
  }
  return single > other ? "float32" : "float16";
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
      Settings config = Settings::FromJsonFile(path);
      config.Append(kWeightsTypeKey, TypeOfWeights(checkpoint));
      return config;
    } catch (const Error& error) {
      checkpoint.warnings.push_back(
          Format("{}; what it says about the model is unknown", error.what()));
    }
  }
  return {};
}

Hyperparameters FromConfig(const Settings& config) {
  const std::string text = PrefixOfLanguageModel(config);
  const std::string class_name = config.String("architectures");
  Hyperparameters declared{
      .architecture = config.String("model_type"),
      .experts = FindCount(config, text,
                           {"num_local_experts", "num_experts", "n_routed_experts",
                            "moe_num_experts", "moe.num_experts"}),
      .active_experts =
          FindCount(config, text,
                    {"num_experts_per_tok", "experts_per_token", "num_experts_per_token",
                     "top_k_experts", "moe_k", "moe.num_experts_per_tok"}),
      .is_headless = !class_name.empty() && !class_name.ends_with("LM") &&
                     !ContainsAny(class_name, {"LMHead", "Generation", "PreTraining"}),
  };
  if (declared.architecture.empty()) declared.architecture = config.String("_class_name");
  std::optional<int64_t> ties = config.Integer("tie_word_embeddings");
  if (!ties) ties = config.Integer(text + "tie_word_embeddings");
  if (ties) declared.ties_embedding = *ties != 0;
  // A diffusion network has heads and layers too, but keeps no cache.
  if (config.String("_diffusers_version").empty()) {
    declared.attention = CacheFromConfig(config, text);
    declared.attention.max_context =
        FindCount(config, text,
                  {"max_position_embeddings", "max_target_positions", "n_positions", "max_seq_len",
                   "seq_length", "n_ctx", "model_max_length"},
                  kLargestContext);
  }
  return declared;
}

Hyperparameters FromGgufKeys(const Settings& keys) {
  Hyperparameters declared{.architecture = keys.String("general.architecture")};
  const std::string prefix = declared.architecture + ".";
  declared.experts = FindCount(keys, prefix, {"expert_count"});
  declared.active_experts = FindCount(keys, prefix, {"expert_used_count"});
  declared.is_headless = ContainsAny(declared.architecture, {"bert", "encoder", "clip"});
  declared.attention = CacheFromGgufKeys(keys, declared.architecture);
  declared.attention.max_context = FindCount(keys, prefix, {"context_length"}, kLargestContext);
  return declared;
}

}  // namespace libpager
