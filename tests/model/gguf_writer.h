#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "libpager/base/units.h"
#include "tests/model/safetensors_writer.h"

namespace libpager::test {

// Builds a GGUF file. It believes whatever it is told, so that it can write wrong ones too.
class GgufWriter {
 public:
  explicit GgufWriter(uint32_t version = 3, bool big_endian = false)
      : version_(version), big_endian_(big_endian) {}

  GgufWriter& RawKey(std::string_view key, uint32_t type, std::string_view value) {
    ++key_count_;
    keys_ += String(key) + Number(type, 4);
    keys_ += value;
    return *this;
  }
  GgufWriter& Key(std::string_view key, uint32_t value) { return RawKey(key, 4, Number(value, 4)); }
  GgufWriter& Text(std::string_view key, std::string_view value) {
    return RawKey(key, 8, String(value));
  }
  GgufWriter& List(std::string_view key, const std::vector<uint32_t>& values) {
    std::string list = Number(5, 4) + Number(values.size(), 8);
    for (const uint32_t value : values) list += Number(value, 4);
    return RawKey(key, 9, list);
  }
  GgufWriter& Align(uint32_t alignment) {
    alignment_ = alignment;
    return Key("general.alignment", alignment);
  }
  GgufWriter& Split(uint16_t number, uint16_t count, uint32_t tensors) {
    RawKey("split.no", 2, Number(number, 2)).RawKey("split.count", 2, Number(count, 2));
    return RawKey("split.tensors.count", 5, Number(tensors, 4));
  }

  // `ne` is innermost first, as in the file. The data is Pattern(name, bytes).
  GgufWriter& Add(std::string_view name, uint32_t type = 0,
                  const std::vector<uint64_t>& ne = {4, 2}, size_t bytes = 32) {
    ++tensor_count_;
    infos_ += String(name) + Number(ne.size(), 4);
    for (const uint64_t size : ne) infos_ += Number(size, 8);
    infos_ += Number(type, 4) + Number(data_.size(), 8);
    data_ += Pattern(name, bytes);
    data_.resize(RoundUp(data_.size(), alignment_));
    return *this;
  }

  std::string Build() const {
    std::string file = "GGUF" + Number(version_, 4) + Number(tensor_count_, 8) +
                       Number(key_count_, 8) + keys_ + infos_;
    if (tensor_count_ > 0) file.resize(RoundUp(file.size(), alignment_));
    return file + data_;
  }

  std::string Number(uint64_t value, int width) const {
    std::string bytes;
    for (int i = 0; i < width; ++i)
      bytes += static_cast<char>(value >> 8 * (big_endian_ ? width - 1 - i : i));
    return bytes;
  }
  std::string String(std::string_view text) const { return Number(text.size(), 8).append(text); }

 private:
  uint32_t version_;
  bool big_endian_;
  uint32_t alignment_ = 32;
  uint64_t key_count_ = 0;
  uint64_t tensor_count_ = 0;
  std::string keys_;
  std::string infos_;
  std::string data_;
};

}  // namespace libpager::test
