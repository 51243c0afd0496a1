#include "libpager/model/quantization.h"

#include "libpager/base/error.h"
#include "libpager/model/ggml_types.h"
#include "libpager/model/names.h"

namespace libpager {
namespace {

const Tensor* FindEndingIn(const Group& group, Words suffixes) {
  for (const Tensor& tensor : group.tensors) {
    for (const std::string_view suffix : suffixes) {
      if (tensor.name.ends_with(suffix)) return &tensor;
    }
  }
  return nullptr;
}

bool Has(const Group& group, Words suffixes) { return FindEndingIn(group, suffixes) != nullptr; }

// These notes only give a scheme its name, so a damaged one is no reason to refuse the model.
Settings ParseNote(std::string_view json) {
  try {
    return json.empty() ? Settings() : Settings::FromJson(json, "a note on quantization");
  } catch (const Error&) {
    return {};
  }
}

Settings ReadNote(const Tensor& tensor) {
  constexpr Bytes kLongestNote = 4 * kKiB;
  if (tensor.bytes > kLongestNote) return {};
  return ParseNote(ReadString(FileOf(tensor), OffsetOf(tensor), tensor.bytes));
}

std::string CompressedTensorsScheme(const Group& group) {
  if (Has(group, {".weight_global_scale"})) return "compressed-tensors-nvfp4";
  const std::string& dtype = group.tensors.front().dtype;
  const Tensor* scale = FindEndingIn(group, {".weight_scale"});
  if (scale != nullptr && IsOneOf(scale->dtype, {"U8", "F8_E8M0"})) {
    return dtype == "U8" ? "compressed-tensors-mxfp4" : "compressed-tensors-mxfp8";
  }
  if (Has(group, {".weight_packed"})) return "compressed-tensors-packed";
  return dtype.starts_with("F8") ? "compressed-tensors-fp8" : "compressed-tensors-int8";
}

}  // namespace

QuantizationDetector::QuantizationDetector(const Checkpoint& checkpoint, const Settings& config)
    : format_(checkpoint.format),
      method_(config.String("quantization_config.quant_method")),
      comfy_layers_(ParseNote(checkpoint.metadata.String("_quantization_metadata"))) {
  if (method_.empty()) method_ = config.String("text_config.quantization_config.quant_method");
}

std::string QuantizationDetector::SchemeOf(const Group& group) const {
  const std::string& dtype = group.tensors.front().dtype;
  if (format_ == FileFormat::kGguf) return IsQuantizedGgmlType(dtype) ? dtype : "";
  if (std::string scheme = ComfyScheme(group); !scheme.empty()) return scheme;
  if (group.tensors.size() > 1) {
    if (Has(group, {".qweight"})) return PackedIntegerScheme(group);
    if (Has(group, {".bitsandbytes__nf4"})) return "bitsandbytes-nf4";
    if (Has(group, {".bitsandbytes__fp4"})) return "bitsandbytes-fp4";
    if (Has(group, {".SCB"})) return "bitsandbytes-int8";
    if (Has(group, {"_blocks", ".blocks"}) && Has(group, {"scales"})) return "mxfp4";
    if (Has(group, {".biases"}) && Has(group, {".scales"})) return "mlx";
    if (Has(group, {"_scale_inv"})) return "fp8-block";
    if (Has(group, {".weight_packed", "weight_scale"})) return ScaledScheme(group);
  }
  // A plain cast. The empty tensor that marks a ComfyUI file as scaled is not one.
  const bool is_cast = IsOneOf(std::string_view(dtype).substr(0, 2), {"F8", "F6", "F4"}) &&
                       !group.name.ends_with("scaled_fp8");
  return is_cast ? "fp" + dtype.substr(1, 1) : "";
}

std::string QuantizationDetector::ComfyScheme(const Group& group) const {
  std::string format;
  if (!comfy_layers_.entries().empty()) {
    format = comfy_layers_.String("layers." + group.name + ".format");
    if (format.empty()) format = comfy_layers_.String("layers." + group.name);  // An early form.
  }
  if (format.empty() && group.tensors.size() > 1) {
    if (const Tensor* note = FindEndingIn(group, {".comfy_quant"})) {
      format = ReadNote(*note).String("format");
      if (format.empty()) return "comfy";
    } else if (Has(group, {".scale_weight"})) {
      format = "fp8_scaled";
    }
  }
  constexpr size_t kLongestName = 64;
  return format.empty() ? "" : "comfy-" + Printable(format.substr(0, kLongestName));
}

// GPTQ packs along the inputs, so its data has a column for each scale. AWQ packs the outputs.
std::string QuantizationDetector::PackedIntegerScheme(const Group& group) const {
  if (IsOneOf(method_, {"gptq", "awq"})) return method_;
  const std::vector<int64_t>& shape = FindEndingIn(group, {".qweight"})->shape;
  const Tensor* scales = FindEndingIn(group, {".scales"});
  const bool same_columns = scales != nullptr && shape.size() == 2 && scales->shape.size() == 2 &&
                            shape[1] == scales->shape[1];
  return same_columns || Has(group, {".g_idx"}) ? "gptq" : "awq";
}

// Several tools call their scale "weight_scale".
std::string QuantizationDetector::ScaledScheme(const Group& group) const {
  if (Has(group, {"weight_scale_2"})) return "nvfp4";
  if (method_ == "compressed-tensors" || Has(group, {".weight_packed"}))
    return CompressedTensorsScheme(group);
  const std::string& dtype = group.tensors.front().dtype;
  return dtype.starts_with("F8") ? "fp8-scaled" : dtype == "I8" ? "int8-scaled" : "scaled";
}

}  // namespace libpager
