#include "libpager/model/file_name.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/model/names.h"

namespace libpager {
namespace {

constexpr std::string_view kOf = "-of-";

// Dots are common in stems ("llama-3.1-8b"), so only the libraries' own stems take any variant.
void TakeVariant(std::string_view& rest, FileName& parsed) {
  const size_t dot = rest.rfind('.');
  if (dot == rest.npos) return;
  const std::string_view variant = rest.substr(dot + 1);
  if (variant.find(kOf) != variant.npos) return;
  if (IsOneOf(variant, {"fp32", "fp16", "bf16", "fp8", "ema", "non_ema"}) ||
      IsOneOf(rest.substr(0, dot), {"model", "diffusion_pytorch_model"})) {
    // Some shards are called "model.safetensors-00001-of-00002.safetensors".
    if (variant != "safetensors") parsed.variant = variant;
    rest = rest.substr(0, dot);
  }
}

void TakePartNumbers(std::string_view& rest, FileName& parsed) {
  const size_t of = rest.rfind(kOf);
  if (of == rest.npos || of == 0) return;
  const size_t dash = rest.rfind('-', of - 1);
  if (dash == rest.npos) return;
  std::string_view tail = rest.substr(of + kOf.size());
  const std::optional<uint32_t> part = AsNumber(rest.substr(dash + 1, of - dash - 1));
  const std::optional<uint32_t> count = AsNumber(TakeSegment(tail));
  if (!part || !count || *count == 0 || *part > *count) return;
  parsed.part = *part;
  parsed.part_count = *count;
  parsed.variant = tail;  // The older place for it.
  rest = rest.substr(0, dash);
}

// The variant follows "index", or in older folders precedes it.
bool TakeIndexSuffix(std::string_view& rest, FileName& parsed) {
  constexpr std::string_view kExtension = ".safetensors.";
  const size_t extension = rest.rfind(kExtension);
  if (extension == rest.npos) return false;
  bool is_index = false;
  for (std::string_view tail = rest.substr(extension + kExtension.size()); !tail.empty();) {
    const std::string_view word = TakeSegment(tail);
    if (word == "index") {
      is_index = true;
    } else {
      parsed.variant = word;
    }
  }
  rest = rest.substr(0, extension);
  return is_index;
}

}  // namespace

std::string FileName::Sibling(uint32_t number) const {
  const size_t of = name.rfind(kOf);
  const size_t digits = name.rfind('-', of - 1) + 1;
  return Format("{}{:0{}}{}", name.substr(0, digits), number, of - digits, name.substr(of));
}

std::optional<FileName> ParseFileName(std::string_view name) {
  const size_t dot = name.rfind('.');
  if (dot == name.npos) return std::nullopt;
  const std::string extension = Lowercase(name.substr(dot + 1));
  std::string_view rest = name.substr(0, dot);
  FileName parsed{.name = std::string(name)};
  if (extension == "json" && TakeIndexSuffix(rest, parsed)) {
    parsed.format = FileFormat::kJson;
  } else if (IsOneOf(extension, {"safetensors", "sft", "gguf"})) {
    if (extension == "gguf") parsed.format = FileFormat::kGguf;
    TakePartNumbers(rest, parsed);
  } else {
    return std::nullopt;
  }
  if (parsed.format != FileFormat::kGguf && parsed.variant.empty()) TakeVariant(rest, parsed);
  parsed.stem = rest;
  return parsed;
}

std::vector<std::string> ListFolder(const std::string& folder) {
  std::vector<std::string> names = NamesIn(folder);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  std::ranges::sort(names);
  return names;
}

std::vector<FileName> ListModelFiles(const std::string& folder) {
  std::vector<FileName> files;
  for (const std::string& name : ListFolder(folder)) {
    std::optional<FileName> parsed = ParseFileName(name);
    if (parsed && !IsFolder(JoinPath(folder, name))) files.push_back(*std::move(parsed));
  }
  return files;
}

}  // namespace libpager
