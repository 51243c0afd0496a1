#include "libpager/model/open.h"

#include <algorithm>
#include <functional>
#include <map>

#include "libpager/base/error.h"
#include "libpager/model/file_name.h"
#include "libpager/model/folder.h"
#include "libpager/model/hyperparameters.h"
#include "libpager/model/names.h"
#include "libpager/model/order.h"
#include "libpager/model/parts.h"
#include "libpager/model/quantization.h"
#include "libpager/model/roles.h"

namespace libpager {
namespace {

struct Embedding {
  std::optional<bool> is_tied;
  WeightKind kind = WeightKind::kDense;
};

// Savers drop one copy of a tied matrix, usually the head, and may note it in the metadata.
Embedding ExamineEmbedding(const std::vector<Group>& groups, const Hyperparameters& declared,
                           const Settings& metadata) {
  const bool has_head = std::ranges::any_of(groups, IsOutputHead, &Group::name);
  if (std::ranges::none_of(groups, IsTokenEmbedding)) {
    const auto is_alias_of_head = [](const auto& entry) {
      return !entry.second.strings.empty() &&
             entry.second.strings.front().ends_with("lm_head.weight");
    };
    const bool kept_as_head =
        has_head && (declared.ties_embedding == true ||
                     std::ranges::any_of(metadata.entries(), is_alias_of_head));
    return kept_as_head ? Embedding{true} : Embedding{};
  }
  if (!has_head) return {!declared.is_headless && declared.ties_embedding != false};
  return declared.ties_embedding == true ? Embedding{true} : Embedding{false, WeightKind::kTable};
}

std::vector<std::string> MostBytesFirst(const std::map<std::string, Bytes>& bytes_by_scheme) {
  std::vector<std::string> schemes;
  schemes.reserve(bytes_by_scheme.size());
  for (const auto& [scheme, bytes] : bytes_by_scheme) schemes.push_back(scheme);
  std::ranges::sort(schemes, std::greater(),
                    [&](const std::string& scheme) { return bytes_by_scheme.at(scheme); });
  return schemes;
}

// Adds `groups` to the model in their order, and sums them up in its last component.
void AddWeights(std::vector<Group> groups, WeightKind embedding_kind,
                const QuantizationDetector& detector, Model& model) {
  Component& component = model.components.back();
  const std::string prefix = component.name.empty() ? "" : component.name + "/";
  std::map<std::string, Bytes> bytes_by_scheme;
  std::string block;
  int64_t experts_shown = 0;
  for (Group& group : groups) {
    WeightDescription description{std::string(BlockOf(group.name)), detector.SchemeOf(group)};
    if (!description.block.empty() && description.block != block) {
      block = description.block;
      ++component.block_count;
    }
    WeightKind kind = IsTokenEmbedding(group) ? embedding_kind : WeightKind::kDense;
    if (const std::optional<int64_t> experts = ExpertsShownBy(group)) {
      kind = WeightKind::kExpert;
      experts_shown = std::max(experts_shown, *experts);
    }
    group.name.insert(0, prefix);
    for (Tensor& tensor : group.tensors) {
      tensor.name.insert(0, prefix);
      model.manifest.Add(std::move(tensor), group.name, kind);
    }
    const Bytes bytes = model.manifest.weights().back().bytes;
    component.bytes += bytes;
    if (!description.quantization.empty()) bytes_by_scheme[description.quantization] += bytes;
    model.weights.push_back(std::move(description));
  }
  component.quantizations = MostBytesFirst(bytes_by_scheme);
  if (!component.experts && experts_shown > 0) component.experts = experts_shown;
}

void AddComponent(const std::string& name, const std::string& path, Checkpoint checkpoint,
                  Model& model) {
  const bool is_gguf = checkpoint.format == FileFormat::kGguf;
  const Settings config = ReadConfig(checkpoint);
  const Hyperparameters declared = is_gguf ? FromGgufKeys(checkpoint.metadata) : FromConfig(config);
  for (std::string& warning : checkpoint.warnings) model.manifest.Warn(std::move(warning));

  const size_t tensor_count = checkpoint.tensors.size();
  std::vector<Group> groups = GroupByModule(std::move(checkpoint.tensors));
  SortByUse(groups);
  const Embedding embedding = ExamineEmbedding(groups, declared, checkpoint.metadata);
  // The start of a step reads a few rows of a tied table, and the end reads them all.
  if (embedding.is_tied == true)
    std::ranges::stable_partition(groups, std::not_fn(IsTokenEmbedding));

  Component& component = model.components.emplace_back(Component{
      .name = name,
      .format = is_gguf ? "gguf" : "safetensors",
      .architecture = declared.architecture,
      .first_weight = static_cast<WeightId>(model.weights.size()),
      .weight_count = static_cast<WeightId>(groups.size()),
      .experts = declared.experts,
      .active_experts = declared.active_experts,
      .tied_embedding = embedding.is_tied,
      .attention = declared.attention,
  });
  for (const auto& file : checkpoint.files) component.files.push_back(file->path());
  model.manifest.Reserve(tensor_count, groups.size());
  model.weights.reserve(model.weights.size() + groups.size());
  try {
    AddWeights(std::move(groups), embedding.kind, QuantizationDetector(checkpoint, config), model);
  } catch (const Error& error) {
    // The manifest blames its caller for a repeated name, and here the files are to blame.
    if (error.status() != PAGER_ERROR_INVALID_ARGUMENT) throw;
    Fail(
        PAGER_ERROR_BAD_FILE, "{}: {}{}", Printable(path), error.what(),
        checkpoint.files.size() > 1 ? "; if its files are different models, name one of them" : "");
  }
}

void RefuseHubName(const std::string& path) {
  const size_t slash = path.find('/');
  const bool is_owner_and_name = slash > 0 && slash < path.size() - 1 && slash == path.rfind('/');
  if (!is_owner_and_name || Exists(path.substr(0, slash))) return;
  Fail(PAGER_ERROR_NOT_FOUND,
       "cannot open {0}: there is no such file or folder. For a model on the Hugging Face Hub, "
       "give the folder that `hf download {0}` prints",
       Printable(path));
}

}  // namespace

Model DescribeModel(const std::string& path) {
  RefuseHubName(path);
  const bool is_folder = IsFolder(path);
  const std::string root = is_folder ? ResolveSnapshot(path) : path;
  Model model;
  if (std::optional<Pipeline> pipeline = FindPipeline(root)) {
    for (std::string& warning : pipeline->warnings) model.manifest.Warn(std::move(warning));
    for (const Pipeline::Stage& stage : pipeline->stages) {
      AddComponent(stage.name, stage.folder, ReadFolder(stage.folder, stage.variant), model);
    }
  } else {
    AddComponent("", root, is_folder ? ReadFolder(root) : ReadWithOtherParts(root), model);
  }
  return model;
}

Manifest OpenModel(const std::string& path) { return DescribeModel(path).manifest; }

}  // namespace libpager
