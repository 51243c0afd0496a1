// How the classes of transformers turn the settings of a config.json into a layer's cache. Each
// function is about the layer that `config` has selected, and throws UnknownCache if it cannot say.
#pragma once

#include "libpager/model/attention.h"
#include "libpager/model/cache_settings.h"

namespace libpager::transformers {

inline constexpr std::string_view kFull = "full_attention";
inline constexpr std::string_view kSliding = "sliding_attention";
inline constexpr std::string_view kChunked = "chunked_attention";
inline constexpr std::string_view kIndexed = "indexed_attention";
inline constexpr std::string_view kLinear = "linear_attention";  // Any recurrent layer.
inline constexpr std::string_view kHybrid = "hybrid";            // Both attention and a state.

// The most tokens that a layer of this type keeps, or 0 if it keeps them all.
int64_t WindowOf(CacheSettings& config, std::string_view type);

// How many layers there are.
bool HasLayerCount(CacheSettings& config);
int64_t Layers(CacheSettings& config);
int64_t DecoderLayers(CacheSettings& config);
int64_t ListedLayers(CacheSettings& config);
int64_t LongCatLayers(CacheSettings& config);

// A layer's type, in a config that does not list them.
std::string_view Unlisted(CacheSettings& config);  // Throws.
std::string_view Uniform(CacheSettings& config);
std::string_view UniformIfEnabled(CacheSettings& config);
std::string_view AllFull(CacheSettings& config);
std::string_view AllIndexed(CacheSettings& config);
std::string_view AllLinear(CacheSettings& config);
std::string_view AllHybrid(CacheSettings& config);
std::string_view SlidingByPattern(CacheSettings& config);
std::string_view SlidingFromALayer(CacheSettings& config);
std::string_view FullUnlessEnabled(CacheSettings& config);
std::string_view ChunkedWithRope(CacheSettings& config);
std::string_view LinearByInterval(CacheSettings& config);
std::string_view Gemma4Layout(CacheSettings& config);
std::string_view JambaLayout(CacheSettings& config);
std::string_view BambaLayout(CacheSettings& config);
std::string_view Lfm2Layout(CacheSettings& config);
std::string_view KimiLayout(CacheSettings& config);
std::string_view NemotronLayout(CacheSettings& config);
std::string_view DeepSeek4Layout(CacheSettings& config);

template <int64_t kPeriod>
std::string_view FullEvery(CacheSettings& config) {
  config.Expect({"sliding_window_pattern"}, kPeriod);
  return (config.layer() + 1) % kPeriod == 0 ? kFull : kSliding;
}

// What attention keeps.
LayerCache MultiHead(CacheSettings& config, std::string_view type);
LayerCache Grouped(CacheSettings& config, std::string_view type);
LayerCache GroupedEvenly(CacheSettings& config, std::string_view type);
LayerCache GroupedWithHeadDim(CacheSettings& config, std::string_view type);
LayerCache MultiQuery(CacheSettings& config, std::string_view type);
LayerCache DbrxHeads(CacheSettings& config, std::string_view type);
LayerCache JetMoeHeads(CacheSettings& config, std::string_view type);
LayerCache MimoHeads(CacheSettings& config, std::string_view type);
LayerCache ZambaHeads(CacheSettings& config, std::string_view type);
LayerCache Gemma3nHeads(CacheSettings& config, std::string_view type);
LayerCache Gemma4Heads(CacheSettings& config, std::string_view type);
LayerCache InklingHeads(CacheSettings& config, std::string_view type);
LayerCache MiniMax3Heads(CacheSettings& config, std::string_view type);
LayerCache Qwen4Heads(CacheSettings& config, std::string_view type);
LayerCache Latent(CacheSettings& config, std::string_view type);
LayerCache TwoLatents(CacheSettings& config, std::string_view type);
LayerCache LatentWithSharedIndexers(CacheSettings& config, std::string_view type);
LayerCache Dots3Latent(CacheSettings& config, std::string_view type);
LayerCache Glm5Latent(CacheSettings& config, std::string_view type);
LayerCache MistralLargeLatent(CacheSettings& config, std::string_view type);
LayerCache Compressed(CacheSettings& config, std::string_view type);

// What a recurrent layer keeps.
LayerCache NoState(CacheSettings& config);
LayerCache Mamba(CacheSettings& config);
LayerCache Mamba2(CacheSettings& config);
LayerCache JambaState(CacheSettings& config);
LayerCache BambaState(CacheSettings& config);
LayerCache FalconH1State(CacheSettings& config);
LayerCache NemotronState(CacheSettings& config);
LayerCache GatedDelta(CacheSettings& config);
LayerCache Qwen4State(CacheSettings& config);
LayerCache KimiDelta(CacheSettings& config);
LayerCache BailingDelta(CacheSettings& config);
LayerCache Lightning(CacheSettings& config);
LayerCache ShortConvolution(CacheSettings& config);
LayerCache Rwkv(CacheSettings& config);

}  // namespace libpager::transformers
