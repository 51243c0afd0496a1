// Module paths form a tree, and a forward pass walks it depth first. So each path becomes a string
// of bytes, one piece a segment, that sorts siblings by stage and then by name.
#include "libpager/model/order.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "libpager/model/names.h"
#include "libpager/model/roles.h"

namespace libpager {
namespace {

// One line a stage, in the order of a forward pass. Only siblings are ever compared, so one list
// serves every depth. Names in <> stand for the ones that are not listed.
constexpr std::string_view kBlockStages[] = {
    // A joint block runs the image stream, then the text stream.
    "img_mod",
    "img_attn",
    "img_mlp",
    "txt_mod",
    "txt_attn",
    "txt_mlp",
    "modulation adaln_proj adaLN_modulation scale_shift_table",
    ("input_layernorm ln_1 ln1 ln_attn norm norm1 norm_1 norm1_context attn_norm attention_norm "
     "attention_norm1 self_attn_layer_norm layer_norm layer_norm1 layernorm_before attn_ln"),
    "proj_in proj_mlp conv1",
    ("<attention> self_attn self_attention attn attn1 attention SelfAttention EncDecAttention self "
     "linear_attn mixer transformer_blocks"),
    "qkv qkv_proj attn_qkv c_attn query_key_value Wqkv in_proj to_qkv linear1",
    "q q_proj to_q wq query attn_q q_a_proj attn_q_a",
    "q_a_layernorm attn_q_a_norm",
    "q_b_proj attn_q_b",
    "k k_proj to_k wk key attn_k kv_a_proj_with_mqa attn_kv_a_mqa",
    "kv_a_layernorm attn_kv_a_norm",
    "v v_proj to_v wv value attn_v kv_b_proj attn_kv_b attn_k_b attn_v_b",
    "q_norm norm_q query_norm attn_q_norm q_layernorm",
    "k_norm norm_k key_norm attn_k_norm k_layernorm",
    "add_q_proj",
    "add_k_proj",
    "add_v_proj",
    "norm_added_q norm_added_k",
    "<other> sinks attn_sinks relative_attention_bias time_emb_proj",
    "o o_proj out out_proj to_out proj attn_output attn_out attn_o dense",
    "to_add_out",
    ("post_attention_layernorm post_attention_norm attention_norm2 ln_2 ln2 norm2 norm_2 "
     "layer_norm2 layernorm_after"),
    "encoder_attn_layer_norm cross_attn_ln cross_attn_norm ln_cross_attn",
    "encoder_attn cross_attn crossattention attn2 conv2",
    "cross_attn_q",
    "cross_attn_k",
    "cross_attn_v",
    "cross_attn_o",
    "ffn_norm ffn_norm1 pre_feedforward_layernorm final_layer_norm norm3 mlp_ln ln_mlp",
    "<mlp> mlp ff ffn feed_forward block_sparse_moe DenseReluDense intermediate",
    "norm2_context",
    "ff_context",
    "gate router ffn_gate_inp exp_probs_b",
    "experts",
    "gate_proj gate_up_proj w1 wi wi_0 ffn_gate fc1 c_fc fc_in dense_h_to_4h mlp1",
    "up_proj w3 wi_1 ffn_up",
    "down_proj w2 wo ffn_down fc2 c_proj fc_out dense_4h_to_h mlp2 linear2",
    "ffn_gate_exps ffn_gate_up_exps",
    "ffn_up_exps",
    "ffn_down_exps",
    "shared_expert shared_experts ffn_gate_shexp",
    "ffn_up_shexp",
    "ffn_down_shexp",
    "shared_expert_gate ffn_gate_inp_shexp",
    "output proj_out conv_shortcut",
    "post_feedforward_layernorm post_ffw_norm ffn_norm2 LayerNorm layer_output_norm",
    "downsamplers upsamplers downsample upsample",
};

constexpr std::string_view kModelStages[] = {
    "conditioner cond_stage_model text_encoders",
    "vision_tower vision_model vision_encoder visual audio_tower v",
    "multi_modal_projector mm_projector connector mm",
    ("shared embed_tokens token_embd tok_embeddings wte word_embeddings token_embedding embed_in "
     "img_in x_embedder patch_embed conv_in"),
    "txt_in context_embedder",
    "time_in",
    "guidance_in",
    "vector_in",
    "<input>",
    "<refiner> encoder enc",
    "down_blocks input_blocks down double_blocks transformer_blocks",
    "mid_block middle_block mid",
    "<blocks>",
    "up_blocks output_blocks up single_blocks single_transformer_blocks",
    "quant_conv",
    "post_quant_conv",
    "decoder dec",
    "<final_norm> ln_f ln_post",
    "<output> out pooler merger text_projection visual_projection",
    "lm_head output embed_out unembedding head output_layer output_projection cls classifier score",
    "mtp first_stage_model vae",
};

class StageTable {
 public:
  template <size_t kCount>
  explicit StageTable(const std::string_view (&stages)[kCount]) {
    static_assert(kCount < UINT8_MAX);
    for (size_t i = 0; i < kCount; ++i) {
      for (std::string_view rest = stages[i]; !rest.empty();)
        stages_[TakeSegment(rest, ' ')] = i + 1;
    }
  }

  // 0 if `name` is not listed.
  uint8_t operator[](std::string_view name) const {
    const auto found = stages_.find(name);
    return found == stages_.end() ? 0 : found->second;
  }

 private:
  std::unordered_map<std::string_view, uint8_t> stages_;
};

// When a module runs, compared with its siblings, going by one segment of its path. Lower is
// earlier, and no stage is 0.
uint8_t StageInBlock(std::string_view segment) {
  static const StageTable kStages(kBlockStages);
  if (const uint8_t stage = kStages[segment]) return stage;
  const std::string name = Lowercase(segment);
  if (ContainsAny(name, {"norm"})) return kStages["<other>"];
  if (ContainsAny(name, {"attn", "attention"})) return kStages["<attention>"];
  return kStages[ContainsAny(name, {"mlp", "ffn", "moe"}) ? "<mlp>" : "<other>"];
}

// `holds_blocks` says that repeated blocks lie somewhere below the segment.
uint8_t StageInModel(std::string_view segment, bool holds_blocks) {
  static const StageTable kStages(kModelStages);
  if (const uint8_t stage = kStages[segment]) return stage;
  const std::string name = Lowercase(segment);
  if (ContainsAny(name, {"emb", "input"}) || name.starts_with("pre_")) return kStages["<input>"];
  if (ContainsAny(name, {"norm"})) return kStages["<final_norm>"];
  if (ContainsAny(name, {"final", "_out", "output"}) || name.ends_with("head"))
    return kStages["<output>"];
  if (!holds_blocks) return kStages["<input>"];
  return kStages[ContainsAny(name, {"refiner", "encoder"}) ? "<refiner>" : "<blocks>"];
}

using NameSet = std::unordered_set<std::string_view>;

// Every path that has a block below it.
NameSet FindBlockHolders(const std::vector<Group>& groups) {
  NameSet holders;
  for (const Group& group : groups) {
    std::string_view path = BlockOf(group.name);
    for (size_t dot = path.rfind('.'); dot != path.npos; dot = path.rfind('.')) {
      path = path.substr(0, dot);
      if (!holders.insert(path).second) break;
    }
  }
  return holders;
}

// Puts the length before each run of digits, so that "layer2" sorts before "layer10".
void AppendPiece(uint8_t stage, std::string_view segment, std::string& key) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  key += static_cast<char>(stage);
  for (auto next = segment.begin(); next != segment.end();) {
    const auto digits = std::find_if(next, segment.end(), is_digit);
    key.append(next, digits);
    next = std::find_if_not(digits, segment.end(), is_digit);
    if (digits == next) break;
    key += '0';
    key += static_cast<char>(std::min<ptrdiff_t>(next - digits, INT8_MAX));
    key.append(digits, next);
  }
  key += '\0';
}

void AppendSortKey(std::string_view name, const NameSet& block_holders, std::string& key) {
  constexpr uint8_t kNumbered = 0;
  const size_t block_length = BlockOf(name).size();
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view segment = TakeSegment(rest);
    const std::string_view path = name.substr(0, segment.data() + segment.size() - name.data());
    if (AsNumber(segment)) {
      AppendPiece(kNumbered, segment, key);
    } else if (IsOneOf(segment, {"resnets", "attentions"})) {
      // A UNet keeps these in two lists, and takes from each in turn.
      AppendPiece(kNumbered, TakeSegment(rest), key);
      key += segment == "resnets" ? 'a' : 'b';
    } else if (block_length > 0 && path.size() > block_length) {
      // FLUX keeps the norms of its queries and keys under a plain "norm".
      const bool norms_heads = segment == "norm" && IsOneOf(rest, {"query_norm", "key_norm"});
      AppendPiece(StageInBlock(norms_heads ? "q_norm" : segment), segment, key);
    } else {
      AppendPiece(StageInModel(segment, block_holders.contains(path)), segment, key);
    }
  }
}

}  // namespace

void SortByUse(std::vector<Group>& groups) {
  const NameSet block_holders = FindBlockHolders(groups);
  std::string buffer;  // All the keys, side by side, which sorts faster than scattered strings.
  std::vector<size_t> starts = {0};
  for (const Group& group : groups) {
    AppendSortKey(group.name, block_holders, buffer);
    starts.push_back(buffer.size());
  }
  std::vector<std::pair<std::string_view, size_t>> keys(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    keys[i] = {std::string_view(buffer).substr(starts[i], starts[i + 1] - starts[i]), i};
  }
  std::ranges::sort(keys);
  std::vector<Group> sorted;
  sorted.reserve(groups.size());
  for (const auto& [key, index] : keys) sorted.push_back(std::move(groups[index]));
  groups = std::move(sorted);
}

}  // namespace libpager
