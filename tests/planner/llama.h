#pragma once

#include "libpager/base/format.h"
#include "libpager/plan/forecast.h"
#include "tests/model/safetensors_writer.h"
#include "tests/support/temp_folder.h"

namespace libpager::test {

inline constexpr Bytes kKvBytesPerToken = Bytes{16} * 2 * (32 + 32) * 2;

// A model of 16 blocks with an untied embedding and a config. Its data is a hole, so that it can be
// of any size: about 200 bytes times the square of `width`.
class Llama {
 public:
  explicit Llama(int64_t width) {
    Add("model.embed_tokens", 4 * width, width);
    for (int block = 0; block < 16; ++block) {
      Add(Format("model.layers.{}.input_layernorm", block), 1, width);
      Add(Format("model.layers.{}.self_attn.q_proj", block), width, width);
      Add(Format("model.layers.{}.mlp.up_proj", block), 2 * width + 3, width);
      Add(Format("model.layers.{}.mlp.down_proj", block), width, 2 * width + 3);
    }
    Add("lm_head", 4 * width, width);
    header_ += "}";
    header_.resize(RoundUp(header_.size(), 8), ' ');
    path_ = folder_.Write("model.safetensors", RawSafetensors(header_));
    std::filesystem::resize_file(path_, 8 + header_.size() + bytes_);
    folder_.Write("config.json", R"({"num_hidden_layers": 16, "num_attention_heads": 8,
        "num_key_value_heads": 2, "hidden_size": 256, "max_position_embeddings": 262144})");
    model_ = DescribeModel(path_);
  }

  const std::string& path() const { return path_; }
  Bytes bytes() const { return bytes_; }
  ModelView view() const { return {"llama", &model_.manifest, model_.weights, model_.components}; }

 private:
  void Add(const std::string& name, int64_t rows, int64_t columns) {
    const Bytes start = bytes_;
    bytes_ += 2 * rows * columns;
    header_ += Format(R"({}"{}.weight":{{"dtype":"BF16","shape":[{},{}],"data_offsets":[{},{}]}})",
                      header_.empty() ? "{" : ",", name, rows, columns, start, bytes_);
  }

  TempFolder folder_;
  std::string header_;
  std::string path_;
  Bytes bytes_ = 0;
  Model model_;
};

}  // namespace libpager::test
