// tests/tools/test_kv_cache.py runs these in transformers, and compares the caches.
#include "libpager/model/config_families.h"

namespace libpager::transformers {
namespace {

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
