#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace libpager::test {

struct TensorSpec {
  std::string name;
  std::string dtype = "F32";
  std::vector<int64_t> shape = {2, 2};
  std::string data;  // If empty, a pattern of the size that the dtype's name implies.
};

// Bytes that differ by name and by position, so that a wrong offset shows.
inline std::string Pattern(std::string_view name, size_t size) {
  uint64_t state = std::hash<std::string_view>()(name);
  std::string bytes(size, '\0');
  for (char& byte : bytes) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    byte = static_cast<char>(state >> 56);
  }
  return bytes;
}

inline std::string DataOf(const TensorSpec& tensor) {
  if (!tensor.data.empty()) return tensor.data;
  const size_t digits = tensor.dtype.find_first_of("123456789");
  size_t bits = digits == std::string::npos ? 8 : std::stoul(tensor.dtype.substr(digits));
  for (const int64_t size : tensor.shape) bits *= size;
  return Pattern(tensor.name, bits / 8);
}

// A safetensors file with exactly this header, right or wrong.
inline std::string RawSafetensors(std::string_view header, std::string_view data = {}) {
  std::string file;
  for (int i = 0; i < 8; ++i) file += static_cast<char>(uint64_t{header.size()} >> (8 * i));
  return file.append(header).append(data);
}

// A sound safetensors file. `metadata` is JSON. The header is not padded.
inline std::string Safetensors(const std::vector<TensorSpec>& tensors,
                               const std::string& metadata = "{}") {
  std::string header = R"({"__metadata__":)" + metadata;
  std::string data;
  for (const TensorSpec& tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":[)";
    for (size_t i = 0; i < tensor.shape.size(); ++i) {
      header += (i == 0 ? "" : ",") + std::to_string(tensor.shape[i]);
    }
    header += R"(],"data_offsets":[)" + std::to_string(data.size());
    data += DataOf(tensor);
    header += "," + std::to_string(data.size()) + "]}";
  }
  return RawSafetensors(header + "}", data);
}

}  // namespace libpager::test
