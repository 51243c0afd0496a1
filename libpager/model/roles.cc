#include "libpager/model/roles.h"

#include "libpager/model/names.h"

namespace libpager {

std::string_view BlockOf(std::string_view module) {
  std::string_view container;
  for (std::string_view rest = module; !rest.empty();) {
    const std::string_view segment = TakeSegment(rest);
    // A number at the very end is more often a step of a small sequence, as in "time_embed.2".
    if (AsNumber(segment) && (!rest.empty() || IsOneOf(container, {"h", "blk", "layer"}) ||
                              ContainsAny(container, {"layers", "block"}))) {
      return module.substr(0, segment.data() + segment.size() - module.data());
    }
    container = segment;
  }
  return {};
}

bool IsTokenEmbedding(const Group& group) {
  return IsOneOf(LastSegment(group.name),
                 {"embed_tokens", "token_embd", "tok_embeddings", "wte", "word_embeddings",
                  "token_embedding", "embed_in", "embed", "embedding", "embeddings", "shared"}) &&
         group.tensors.front().shape.size() == 2 && BlockOf(group.name).empty();
}

bool IsOutputHead(std::string_view module) {
  return IsOneOf(LastSegment(module), {"lm_head", "output", "embed_out", "unembedding", "head",
                                       "output_layer", "output_projection", "proj_out"}) &&
         BlockOf(module).empty();
}

std::optional<int64_t> ExpertsShownBy(const Group& group) {
  const std::vector<int64_t>& shape = group.tensors.front().shape;
  const int64_t stacked = shape.size() >= 3 ? shape.front() : 0;
  for (std::string_view rest = group.name; !rest.empty();) {
    const std::string_view segment = TakeSegment(rest);
    if (segment.ends_with("_exps")) return stacked;
    // gpt-oss's own names, and Granite's.
    if (stacked > 0 && IsOneOf(segment, {"mlp1", "mlp2", "input_linear", "output_linear"}))
      return stacked;
    const bool holds_experts = IsOneOf(segment, {"experts", "local_experts", "switch_mlp"});
    // Early Mixtral GGUFs number the experts after the role.
    if (!holds_experts && !IsOneOf(segment, {"ffn_gate", "ffn_up", "ffn_down"})) continue;
    std::string_view next = TakeSegment(rest);
    if (next.starts_with("expert_")) next = next.substr(next.find('_') + 1);
    if (const std::optional<uint32_t> number = AsNumber(next)) return int64_t{*number} + 1;
    if (holds_experts) return stacked;
  }
  return std::nullopt;
}

}  // namespace libpager
