#include "libpager/model/grouping.h"

#include <tuple>

#include "libpager/model/names.h"

namespace libpager {
namespace {

// Removes the suffix that marks the main data of a module.
bool RemoveDataSuffix(std::string_view& name) {
  for (const std::string_view suffix :
       {".weight", ".qweight", ".weight_packed", "_weight.blocks", "_blocks", "_weight"}) {
    if (name.size() > suffix.size() && name.ends_with(suffix)) {
      if (name.ends_with(".scale_weight")) return false;  // ComfyUI's scale of the weight.
      return RemoveSuffix(name, suffix);
    }
  }
  return false;
}

bool IsCompanionParameter(std::string_view parameter) {
  return parameter.starts_with("weight_") ||  // weight_scale, weight_zero_point and many more.
         IsOneOf(parameter,
                 {"bias", "scale", "scales", "biases", "qzeros", "g_idx", "SCB", "scale_weight",
                  "scale_input", "comfy_quant", "pre_quant_scale", "input_scale",
                  "input_zero_point", "input_global_scale", "output_scale", "output_zero_point",
                  "k_scale", "v_scale", "e_score_correction_bias"});
}

// The module that `name` is a parameter of. A name that does not say is its own module.
std::string_view ModuleOf(std::string_view name) {
  if (RemoveDataSuffix(name)) return name;
  // bitsandbytes hangs its state below the weight.
  if (const size_t weight = name.rfind(".weight."); weight != name.npos && weight > 0) {
    return name.substr(0, weight);
  }
  for (const std::string_view suffix : {"_weight.scales", ".comfy_attention.config"}) {
    if (name.size() > suffix.size() && RemoveSuffix(name, suffix)) return name;
  }
  const size_t dot = name.rfind('.');
  const bool is_companion =
      dot != name.npos && dot > 0 && IsCompanionParameter(name.substr(dot + 1));
  return is_companion ? name.substr(0, dot) : name;
}

// Fused experts are parameters, not modules, so their companions are joined by an underscore. Such
// a name could also be a parameter of its own, like Mamba's "dt_bias".
std::string_view PossibleOwner(std::string_view name) {
  for (const std::string_view suffix : {"_bias", "_scales", "_weight_scale_2", "_weight_scale",
                                        "_input_scale", "_scale_inv", "_scale"}) {
    if (RemoveSuffix(name, suffix)) return name;
  }
  return {};
}

void PutDataFirst(Group& group) {
  const auto rank = [&](const Tensor& tensor) {
    std::string_view name = tensor.name;
    const bool is_data = name == group.name || RemoveDataSuffix(name);
    return std::tuple<bool, Bytes, const std::string&>(!is_data, ~tensor.bytes, tensor.name);
  };
  std::ranges::sort(group.tensors, {}, rank);
}

}  // namespace

std::vector<Group> GroupByModule(std::vector<Tensor> tensors) {
  std::vector<Group> groups;
  groups.reserve(tensors.size());
  NameIndex index;
  index.Reserve(tensors.size());
  const auto join = [&](std::string_view module, Tensor& tensor) {
    const size_t position = index.Find(module, groups).value_or(groups.size());
    if (position == groups.size()) {
      groups.push_back({.name = std::string(module)});
      index.Add(module, position);
    }
    groups[position].tensors.push_back(std::move(tensor));
  };

  std::vector<Tensor*> undecided;
  for (Tensor& tensor : tensors) {
    const std::string_view module = ModuleOf(tensor.name);
    if (module.size() == tensor.name.size() && !PossibleOwner(module).empty()) {
      undecided.push_back(&tensor);
    } else {
      join(module, tensor);
    }
  }
  // Shorter names first, so that an owner is in place whatever the order in the file.
  std::ranges::sort(undecided, {}, [](const Tensor* tensor) { return tensor->name.size(); });
  for (Tensor* tensor : undecided) {
    const std::string_view owner = PossibleOwner(tensor->name);
    join(index.Find(owner, groups) ? owner : std::string_view(tensor->name), *tensor);
  }
  for (Group& group : groups) PutDataFirst(group);
  return groups;
}

}  // namespace libpager
