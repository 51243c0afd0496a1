#include "tools/pagerctl/inspect.h"

#include <algorithm>
#include <map>

#include "libpager/model/names.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

using Json = OutputJson;

std::span<const Weight> WeightsOf(const Model& model, const Component& component) {
  return std::span(model.manifest.weights())
      .subspan(component.first_weight, component.weight_count);
}

const Weight* Largest(std::span<const Weight> weights) {
  return weights.empty() ? nullptr : &*std::ranges::max_element(weights, {}, &Weight::bytes);
}

Json ToJson(const Component& component) {
  Json object;
  object["name"] = component.name;
  object["format"] = component.format;
  object["architecture"] = OrNull(component.architecture);
  object["files"] = component.files;
  object["bytes"] = component.bytes;
  object["quantization"] = component.quantizations;
  object["block_count"] = component.block_count;
  object["experts"] = OrNull(component.experts);
  object["active_experts"] = OrNull(component.active_experts);
  object["tied_embedding"] = OrNull(component.tied_embedding);
  object["max_context"] = OrNull(component.attention.max_context);
  object["kv_elements_per_token"] = OrNull(component.attention.ElementsPerToken());
  return object;
}

Json ToJson(const Model& model) {
  const Manifest& manifest = model.manifest;
  Json object;
  object["tensor_count"] = manifest.tensors().size();
  object["tensor_bytes"] = manifest.bytes();
  object["weight_count"] = manifest.weights().size();
  const Json main = ToJson(*std::ranges::max_element(model.components, {}, &Component::bytes));
  for (const char* key :
       {"format", "architecture", "quantization", "block_count", "experts", "active_experts"}) {
    object[key] = main[key];
  }
  Json largest;
  if (const Weight* weight = Largest(manifest.weights())) {
    largest["name"] = weight->name;
    largest["bytes"] = weight->bytes;
  }
  object["largest_weight"] = std::move(largest);
  object["warnings"] = manifest.warnings();
  for (const Component& component : model.components)
    object["components"].push_back(ToJson(component));
  Json tensors = Json::array();
  for (const Tensor& tensor : manifest.tensors()) {
    Json& row = tensors.emplace_back();
    row["name"] = tensor.name;
    row["dtype"] = tensor.dtype;
    row["shape"] = tensor.shape;
    row["bytes"] = tensor.bytes;
    row["weight"] = manifest.weights()[tensor.weight].name;
  }
  object["tensors"] = std::move(tensors);
  return object;
}

std::string DescribeTypes(const Model& model, const Component& component) {
  std::map<std::string, Bytes> bytes_by_type;
  for (const Weight& weight : WeightsOf(model, component)) {
    for (const TensorId id : weight.tensors) {
      bytes_by_type[model.manifest.tensors()[id].dtype] += model.manifest.tensors()[id].bytes;
    }
  }
  std::multimap<Bytes, std::string, std::greater<>> largest_first;
  for (const auto& [type, bytes] : bytes_by_type) largest_first.emplace(bytes, type);
  std::vector<std::string> types;
  types.reserve(largest_first.size());
  for (const auto& [bytes, type] : largest_first)
    types.push_back(Format("{} ({})", type, FormatSize(bytes)));
  return Format("{}; quantization: {}", types.empty() ? "none" : ListOf(types),
                component.quantizations.empty() ? "none" : ListOf(component.quantizations));
}

std::string ToText(const Model& model, const Component& component) {
  std::string text;
  if (!component.name.empty()) {
    text += '\n';
    text +=
        Row("component", Format("{} ({})", Printable(component.name), FormatSize(component.bytes)));
  }
  const size_t files = component.files.size();
  text += Row("format", Format("{}, in {} file{}", component.format, files, files == 1 ? "" : "s"));
  if (!component.architecture.empty()) text += Row("family", Printable(component.architecture));
  text += Row("types", DescribeTypes(model, component));
  text += Row("blocks", std::to_string(component.block_count));
  if (component.experts) {
    text +=
        Row("experts", Format("{} in a block, of which a token uses {}", *component.experts,
                              component.active_experts ? std::to_string(*component.active_experts)
                                                       : "an unknown number"));
  }
  if (component.tied_embedding) {
    text += Row("embedding", *component.tied_embedding ? "tied to the output head" : "untied");
  }
  if (const std::optional<int64_t> context = component.attention.max_context) {
    text += Row("context", Format("up to {} tokens", *context));
  }
  if (const Weight* weight = Largest(WeightsOf(model, component))) {
    text += Row("largest", Format("{} ({})", Printable(weight->name), FormatSize(weight->bytes)));
  }
  return text;
}

}  // namespace

void Inspect(const std::string& path, bool as_json) {
  const Model model = DescribeAndWarn(path);
  if (as_json) return Print(ToJson(model));
  const Manifest& manifest = model.manifest;
  PrintText(
      Row("model", Format("{} ({} bytes): {} tensors in {} weights", FormatSize(manifest.bytes()),
                          manifest.bytes(), manifest.tensors().size(), manifest.weights().size())));
  for (const Component& component : model.components) PrintText(ToText(model, component));
}

}  // namespace libpager
