#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libpager/model/sniff.h"
#include "libpager/os/path.h"

namespace libpager {

// What the name of a model's file says, as in "model.fp16-00001-of-00002.safetensors".
struct FileName {
  std::string name;
  FileFormat format = FileFormat::kSafetensors;  // kJson for an index.
  std::string stem;
  std::string variant;
  uint32_t part = 0;
  uint32_t part_count = 0;  // 0 if it is not one of a series.

  // The name of part `number` of the same series, with as many digits.
  std::string Sibling(uint32_t number) const;
};

// Nothing if `name` is not that of a weight file or an index.
std::optional<FileName> ParseFileName(std::string_view name);

// The names in `folder`, sorted, without hidden ones. Links count as what they are called, since a
// Hugging Face cache keeps the contents under hashes in another folder.
std::vector<std::string> ListFolder(const std::string& folder);
std::vector<FileName> ListModelFiles(const std::string& folder);

}  // namespace libpager
