// What the readers make of names and settings: groups, kinds, order and description.
#include <algorithm>
#include <sstream>

#include "tests/model/expect.h"

namespace libpager::test {
namespace {

class MeaningTest : public ReaderTest {
 protected:
  Model Describe(const std::vector<TensorSpec>& tensors, const std::string& config = "{}",
                 const std::string& metadata = "{}") const {
    folder_.Write("config.json", config);
    return DescribeModel(Write(Safetensors(tensors, metadata)));
  }
  AttentionGeometry AttentionOf(const std::string& config) const {
    return Describe({{"a"}}, config).components[0].attention;
  }
};

TEST_F(MeaningTest, EachSchemeMakesOneWeightWithItsDataFirst) {
  struct Case {
    const char* scheme;
    std::vector<TensorSpec> parts;  // Named without the module.
    std::string method;
  };
  const std::string note = R"({"format":"w6a8_int8"})";
  const TensorSpec fp8 = {".weight", "F8_E4M3"};
  const Case cases[] = {
      {"", {{".weight"}, {".bias"}}},
      {"", {{".scale"}}},
      {"fp8", {fp8}},
      {"gptq", {{".qweight", "I32"}, {".qzeros"}, {".scales"}, {".g_idx"}, {".bias"}}},
      {"gptq", {{".qweight", "I32"}, {".qzeros"}, {".scales"}}},
      {"awq", {{".qweight", "I32"}, {".qzeros"}, {".scales", "F16", {1, 16}}}},
      {"awq", {{".qweight", "I16"}, {".qzeros"}, {".scales"}}, "awq"},
      {"bitsandbytes-nf4",
       {{".weight", "U8"},
        {".weight.absmax"},
        {".weight.quant_map"},
        {".weight.nested_absmax"},
        {".weight.nested_quant_map"},
        {".weight.quant_state.bitsandbytes__nf4"}}},
      {"bitsandbytes-int8", {{".weight", "I8"}, {".SCB"}, {".weight_format"}}},
      {"compressed-tensors-packed",
       {{".weight_packed", "I32"},
        {".weight_scale"},
        {".weight_shape"},
        {".weight_zero_point"},
        {".weight_g_idx"}}},
      {"compressed-tensors-int8",
       {{".weight", "I8"}, {".weight_scale"}, {".input_scale"}, {".input_zero_point"}},
       "compressed-tensors"},
      {"compressed-tensors-nvfp4",
       {{".weight_packed", "U8"},
        {".weight_scale"},
        {".weight_global_scale"},
        {".input_global_scale"}}},
      {"compressed-tensors-mxfp4", {{".weight_packed", "U8"}, {".weight_scale", "U8"}}},
      {"compressed-tensors-mxfp8", {fp8, {".weight_scale", "U8"}}, "compressed-tensors"},
      {"nvfp4",
       {{".weight", "U8"},
        {".weight_scale"},
        {".weight_scale_2"},
        {".input_scale"},
        {".pre_quant_scale"}}},
      {"fp8-scaled", {fp8, {".weight_scale"}}},
      {"fp8-block", {fp8, {".weight_scale_inv"}}},
      {"fp8-block", {{"", "F8_E4M3"}, {"_scale_inv"}}},
      {"mxfp4", {{"_blocks", "U8"}, {"_scales"}, {"_bias"}}},
      {"mxfp4", {{"_weight.blocks", "U8"}, {"_weight.scales"}, {"_bias"}}},
      {"mlx", {{".weight", "U32"}, {".scales"}, {".biases"}}},
      {"comfy-fp8_scaled", {fp8, {".scale_weight"}, {".scale_input"}}},
      {"comfy-w6a8_int8",
       {{".weight", "I8"},
        {".weight_s_rel"},
        {".weight_s_channel"},
        {".comfy_quant", "U8", {std::ssize(note)}, note}}},
  };
  for (Case test : cases) {
    SCOPED_TRACE(test.scheme);
    for (TensorSpec& part : test.parts) part.name.insert(0, "h.0.proj");
    const Model model =
        Describe({test.parts.rbegin(), test.parts.rend()},
                 R"({"quantization_config":{"quant_method":")" + test.method + "\"}}");
    ASSERT_EQ(NamesOf(model.manifest.weights()), Names{"h.0.proj"});
    EXPECT_EQ(model.manifest.tensors()[0].name, test.parts[0].name);
    EXPECT_EQ(model.weights[0].quantization, test.scheme);
  }
}

TEST_F(MeaningTest, ComfyMetadataNamesEachLayersScheme) {
  const Model model = Describe(
      {{"a.weight", "U8"}, {"b.weight"}, {"c.weight"}, {"scaled_fp8", "F8_E4M3", {0}}}, "{}",
      R"({"_quantization_metadata":"{\"layers\":{\"a\":{\"format\":\"nvfp4\"},\"b\":\"mxfp8\"}}"})");
  EXPECT_EQ(model.components[0].quantizations, (Names{"comfy-mxfp8", "comfy-nvfp4"}));
  EXPECT_EQ(model.weights[2].quantization, "");
}

TEST_F(MeaningTest, GroupsAcrossShardsButNotByResemblance) {
  folder_.Write("m-00001-of-00002.safetensors", Safetensors({{"a.weight"}, {"a.dt_bias"}}));
  folder_.Write("m-00002-of-00002.safetensors", Safetensors({{"a.weight_scale"}}));
  EXPECT_EQ(NamesOf(OpenModel(folder_.path()).weights()), (Names{"a", "a.dt_bias"}));
}

TEST_F(MeaningTest, OrdersTheWeightsOfManyFamilies) {
  const char* const families[] = {
      // GPT-2.
      "wte wpe h.2.ln_1 h.2.attn.c_attn h.2.attn.c_proj h.2.ln_2 h.2.mlp.c_fc h.2.mlp.c_proj "
      "h.10.ln_1 ln_f lm_head",
      // Mixtral, under Hugging Face's names and in GGUF.
      "layers.0.input_layernorm layers.0.self_attn.q_proj layers.0.self_attn.k_proj "
      "layers.0.self_attn.v_proj "
      "layers.0.self_attn.o_proj layers.0.post_attention_layernorm layers.0.block_sparse_moe.gate "
      "layers.0.block_sparse_moe.experts.9.w1 layers.0.block_sparse_moe.experts.9.w3 "
      "layers.0.block_sparse_moe.experts.9.w2 layers.0.block_sparse_moe.experts.10.w1 norm",
      "token_embd blk.0.attn_norm blk.0.attn_q blk.0.attn_k blk.0.attn_v blk.0.attn_output "
      "blk.0.ffn_norm "
      "blk.0.ffn_gate_inp blk.0.ffn_gate_exps blk.0.ffn_up_exps blk.0.ffn_down_exps output_norm "
      "output",
      // Mistral's own names, where "wo" ends the attention.
      "layers.0.attention_norm layers.0.attention.wq layers.0.attention.wk layers.0.attention.wv "
      "layers.0.attention.wo layers.0.ffn_norm layers.0.feed_forward.w1 norm output",
      // T5.
      "shared encoder.block.0.layer.0.layer_norm encoder.block.0.layer.0.SelfAttention.q "
      "encoder.block.0.layer.0.SelfAttention.o encoder.block.0.layer.1.DenseReluDense.wi_0 "
      "encoder.block.0.layer.1.DenseReluDense.wo encoder.final_layer_norm "
      "decoder.block.0.layer.0.layer_norm lm_head",
      // Whisper.
      "encoder.conv1 encoder.layers.0.fc1 encoder.layer_norm decoder.embed_positions "
      "decoder.layers.0.self_attn_layer_norm decoder.layers.0.self_attn.q_proj "
      "decoder.layers.0.encoder_attn.k_proj decoder.layers.0.final_layer_norm decoder.layers.0.fc1",
      // A language model that sees.
      "vision_tower.layers.0.mlp multi_modal_projector.linear language_model.model.layers.0.mlp "
      "language_model.lm_head",
      // FLUX and a UNet, under diffusers' names.
      "x_embedder time_text_embed.linear_1 transformer_blocks.0.norm1.linear "
      "transformer_blocks.0.attn.to_q "
      "transformer_blocks.0.ff.net.2 single_transformer_blocks.0.norm.linear "
      "single_transformer_blocks.0.proj_out norm_out.linear proj_out",
      "conv_in down_blocks.0.resnets.0.conv1 down_blocks.0.attentions.0.proj_in "
      "down_blocks.0.resnets.1.conv1 "
      "down_blocks.0.downsamplers.0.conv mid_block.resnets.0.conv1 mid_block.attentions.0.norm "
      "mid_block.resnets.1.conv1 up_blocks.0.resnets.0.conv1 conv_norm_out conv_out",
  };
  for (const char* family : families) {
    Names modules;
    std::vector<TensorSpec> reversed;
    std::istringstream words(family);
    for (std::string module; words >> module;) {
      reversed.insert(reversed.begin(), {module + ".weight"});
      modules.push_back(module);
    }
    EXPECT_EQ(NamesOf(Describe(reversed).manifest.weights()), modules);
  }
}

TEST_F(MeaningTest, OnlyAnUntiedEmbeddingIsATable) {
  struct Case {
    bool has_head;
    const char* config;
    bool tied;
    WeightKind kind;
  };
  const Case cases[] = {
      {true, "{}", false, WeightKind::kTable},
      {true, R"({"text_config":{"tie_word_embeddings":true}})", true, WeightKind::kDense},
      {false, "{}", true, WeightKind::kDense},
      {false, R"({"tie_word_embeddings":false})", false, WeightKind::kDense},
      {false, R"({"architectures":["T5EncoderModel"]})", false, WeightKind::kDense},
  };
  for (const Case& test : cases) {
    SCOPED_TRACE(test.config);
    std::vector<TensorSpec> tensors = {{"model.embed_tokens.weight"}, {"model.norm.weight"}};
    if (test.has_head) tensors.push_back({"lm_head.weight"});
    const Model model = Describe(tensors, test.config);
    const Weight& table =
        test.tied ? model.manifest.weights().back() : model.manifest.weights().front();
    EXPECT_EQ(table.name, "model.embed_tokens");
    EXPECT_EQ(table.kind, test.kind);
    EXPECT_EQ(model.components[0].tied_embedding, test.tied);
  }
  EXPECT_EQ(Describe({{"lm_head.weight"}}, "{}", R"({"wte.weight":"lm_head.weight"})")
                .components[0]
                .tied_embedding,
            true);
  EXPECT_EQ(Describe({{"a"}}).components[0].tied_embedding, std::nullopt);
}

TEST_F(MeaningTest, OnlyRoutedExpertsAreExperts) {
  for (const char* name :
       {"h.0.mlp.experts.3.up_proj.weight", "h.0.mlp.experts.gate_up_proj",
        "blk.0.ffn_up_exps.weight", "blk.0.ffn_up.3.weight", "block.0.mlp.mlp1_weight.blocks",
        "h.0.block_sparse_moe.input_linear.weight"}) {
    const Model model = Describe({{name, "U8", {4, 2, 2}}});
    EXPECT_EQ(model.manifest.weights()[0].kind, WeightKind::kExpert) << name;
    EXPECT_EQ(model.components[0].experts, 4) << name;
    EXPECT_EQ(model.components[0].active_experts, std::nullopt);
  }
  for (const char* name :
       {"h.0.mlp.gate.weight", "h.0.mlp.shared_experts.up_proj.weight", "blk.0.ffn_up_shexp.weight",
        "blk.0.ffn_up.weight", "h.0.shared_mlp.input_linear.weight"}) {
    EXPECT_EQ(Describe({{name}}).manifest.weights()[0].kind, WeightKind::kDense) << name;
  }
}

TEST_F(MeaningTest, ReadsAttentionFromAConfig) {
  const AttentionGeometry nested = AttentionOf(R"({"torch_dtype":"bfloat16", "x":[-Infinity, NaN],
      "vision_config":{"num_hidden_layers":9}, "text_config":{"num_hidden_layers":32, "head_dim":null,
      "hidden_size":4096, "num_attention_heads":32, "num_key_value_heads":8, "max_position_embeddings":262144}})");
  EXPECT_EQ(nested.ElementsPerToken(), 32 * 8 * (128 + 128));
  EXPECT_EQ(nested.max_context, 262144);
  EXPECT_EQ(nested.element_bytes, 2);
  EXPECT_EQ(AttentionOf(R"({"n_layer":12,"n_head":12,"n_embd":768})").ElementsPerToken(),
            12 * 2 * 768);
  EXPECT_EQ(
      AttentionOf(R"({"n_layer":2.0,"n_head":8,"n_kv_heads":"4","n_embd":64})").ElementsPerToken(),
      2 * 4 * (8 + 8));
  // Mistral's params.json.
  EXPECT_EQ(AttentionOf(R"({"dim":64,"n_layers":2,"head_dim":16,"n_heads":8,"n_kv_heads":2,
      "vision_encoder":{"num_hidden_layers":9}})")
                .ElementsPerToken(),
            2 * 2 * (16 + 16));
}

TEST_F(MeaningTest, WhatIsNotGivenStaysUnknown) {
  for (const char* config :
       {"{}", R"({"n_layer":0,"n_head":0,"n_embd":8})", R"({"n_layer":2})",
        R"({"_diffusers_version":"0.30","num_layers":2,"num_attention_heads":2,"head_dim":2})"}) {
    EXPECT_EQ(AttentionOf(config).ElementsPerToken(), std::nullopt) << config;
  }
  EXPECT_TRUE(
      WarnsOnce(Describe({{"a"}}, R"({"n_layer":)").manifest, {"config.json", "not valid JSON"}));
}

TEST_F(MeaningTest, DescribesAGgufFromItsKeys) {
  GgufWriter writer;
  writer.Text("general.architecture", "deci")
      .Key("deci.block_count", 3)
      .Key("deci.context_length", 4096);
  writer.Key("deci.embedding_length", 64)
      .Key("deci.attention.head_count", 8)
      .Key("deci.attention.key_length", 16);
  writer.List("deci.attention.head_count_kv", {2, 0, 2})
      .Key("deci.expert_count", 8)
      .Key("deci.expert_used_count", 2);
  writer.Add("blk.0.attn_q.weight", 2, {32}, 18)
      .Add("blk.1.attn_q.weight", 8, {32}, 34)
      .Add("output_norm.weight");
  const Component component = DescribeModel(Write(writer.Build())).components[0];
  EXPECT_EQ(component.format, "gguf");
  EXPECT_EQ(component.quantizations, (Names{"Q8_0", "Q4_0"}));
  EXPECT_EQ(component.block_count, 2);
  EXPECT_EQ(component.experts, 8);
  EXPECT_EQ(component.active_experts, 2);
  EXPECT_EQ(component.attention.ElementsPerToken(), 2 * 2 * (16 + 8));
  EXPECT_EQ(component.attention.max_context, 4096);
  EXPECT_EQ(component.attention.element_bytes, std::nullopt);
}

}  // namespace
}  // namespace libpager::test
