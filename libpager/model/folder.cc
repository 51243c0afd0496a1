#include "libpager/model/folder.h"

#include <tuple>

#include "libpager/base/format.h"
#include "libpager/model/file_name.h"
#include "libpager/model/names.h"
#include "libpager/model/parts.h"

namespace libpager {
namespace {

std::optional<std::string> FindPickle(const std::string& folder) {
  for (const std::string& name : ListFolder(folder)) {
    if (IsOneOf(LastSegment(name), {"pt", "pth", "ckpt"}) ||
        (name.ends_with(".bin") && ContainsAny(name, {"pytorch_", "adapter_model"}))) {
      return name;
    }
  }
  return std::nullopt;
}

[[noreturn]] void FailNoModel(const std::string& folder) {
  if (const std::optional<std::string> pickle = FindPickle(folder)) {
    FailFile(
        folder,
        "has only a pickle checkpoint ({}), which is never unpickled: convert it to safetensors",
        Printable(*pickle));
  }
  FailFile(folder, "holds no model: it has no safetensors or GGUF file");
}

std::string ListNames(const std::vector<FileName>& files) {
  constexpr size_t kMostNamed = 4;
  return ListOf(files, &FileName::name, kMostNamed);
}

int RankOfVariant(const std::string& variant, const std::string& wanted) {
  if (variant == wanted) return 0;
  if (variant.empty()) return 1;
  return IsOneOf(variant, {"bf16", "fp16"}) ? 2 : 3;
}

// Keeps one file of each model and variant, from which its other parts are found: the index, or
// else a whole file, or else the first part. Sorts the preferred variant of each model first.
void KeepEntryFiles(std::vector<FileName>& files, const std::string& variant) {
  std::ranges::sort(files, {}, [&](const FileName& file) {
    return std::tuple(file.format == FileFormat::kGguf, std::string_view(file.stem),
                      RankOfVariant(file.variant, variant), std::string_view(file.variant),
                      file.format != FileFormat::kJson, file.part_count,
                      std::string_view(file.name));
  });
  const auto repeats = std::ranges::unique(files, [](const FileName& a, const FileName& b) {
    return a.stem == b.stem && a.variant == b.variant &&
           (a.format == FileFormat::kGguf) == (b.format == FileFormat::kGguf);
  });
  files.erase(repeats.begin(), repeats.end());
}

// Lower is more likely to be the model that the folder stands for.
enum Claim { kLibraryName, kIndexed, kLoose, kGgufModel, kSidecar };

Claim ClaimOf(const FileName& file) {
  if (file.format == FileFormat::kGguf) {
    return ContainsAny(file.stem, {"mmproj", "imatrix"}) || file.stem.starts_with("mtp-")
               ? kSidecar
               : kGgufModel;
  }
  if (IsOneOf(file.stem, {"model", "diffusion_pytorch_model"})) return kLibraryName;
  // Mistral's "consolidated" is a second copy, under other tensor names.
  return file.format == FileFormat::kJson || file.stem == "consolidated" ? kIndexed : kLoose;
}

bool IsPrecision(std::string_view variant) {
  return IsOneOf(variant, {"", "fp32", "fp16", "bf16", "fp8"});
}

// Whether `other` is the chosen file, or the same checkpoint in another form.
bool IsCopyOf(const FileName& chosen, const FileName& other, const std::string& wanted_variant) {
  if (chosen.stem != other.stem) return false;
  if (chosen.variant == other.variant)
    return chosen.name == other.name || chosen.format != other.format;
  return (IsPrecision(chosen.variant) && IsPrecision(other.variant)) ||
         (!wanted_variant.empty() && chosen.variant == wanted_variant);
}

// Whether `folder` has weights in any format, ours or not.
bool HoldsWeights(const std::string& folder) {
  return IsFolder(folder) && (!ListModelFiles(folder).empty() || FindPickle(folder));
}

std::optional<std::string> FindPipelineIndex(const std::string& path) {
  for (const char* name : {"model_index.json", "modular_model_index.json"}) {
    if (BaseName(path) == name) return path;
    if (std::string index = JoinPath(path, name); IsFolder(path) && Exists(index)) return index;
  }
  return std::nullopt;
}

int TurnOf(const Pipeline::Stage& stage) {
  if (ContainsAny(stage.name, {"text_encoder"})) return 0;
  if (ContainsAny(stage.name, {"safety", "vocoder"})) return 4;
  if (ContainsAny(stage.name, {"vae", "movq", "vqgan"})) return 3;
  if (ContainsAny(stage.name, {"transformer", "unet", "decoder"})) return 2;
  return 1;  // Image encoders, connectors, priors and control networks feed the denoiser.
}

}  // namespace

Checkpoint ReadFolder(const std::string& folder, const std::string& variant) {
  const std::vector<FileName> all = ListModelFiles(folder);
  if (all.empty()) FailNoModel(folder);
  std::vector<FileName> files = all;
  KeepEntryFiles(files, variant);
  const Claim best = ClaimOf(std::ranges::min(files, {}, ClaimOf));
  std::vector<FileName> chosen;
  for (const FileName& file : files) {
    if (ClaimOf(file) == best && (chosen.empty() || chosen.back().stem != file.stem)) {
      chosen.push_back(file);
    }
  }
  if (best == kIndexed && chosen.size() > 1) {
    std::erase_if(chosen, [](const FileName& file) { return file.stem == "consolidated"; });
  }
  if (best != kLoose && chosen.size() > 1) {
    FailFile(folder, "holds several models ({}): name one of them", ListNames(chosen));
  }

  Checkpoint whole;
  for (const FileName& file : chosen) whole.Append(ReadWithOtherParts(JoinPath(folder, file.name)));
  if (chosen.size() > 1) {
    whole.warnings.push_back(Format("{} has no index, so its files ({}) are read as one model",
                                    Printable(folder), ListNames(chosen)));
  }
  // A second series of shards has no entry file of its own. An index tells of what it leaves out.
  std::ranges::copy_if(all, std::back_inserter(files), [&](const FileName& file) {
    return file.part == 1 && std::ranges::any_of(chosen, [&](const FileName& one) {
             return one.format == file.format && one.stem == file.stem &&
                    one.variant == file.variant && one.part_count != file.part_count;
           });
  });
  // Other precisions and formats are ordinary. Anything else may be what the user meant.
  std::erase_if(files, [&](const FileName& file) {
    const auto is_copy = [&](const FileName& one) { return IsCopyOf(one, file, variant); };
    const auto was_read = [&](const auto& part) { return BaseName(part->path()) == file.name; };
    return file.stem == "consolidated" || std::ranges::any_of(chosen, is_copy) ||
           std::ranges::any_of(whole.files, was_read);
  });
  if (!files.empty()) {
    whole.warnings.push_back(Format("{} also has {}, not counted as part of {}", Printable(folder),
                                    ListNames(files), ListNames(chosen)));
  }
  return whole;
}

std::string ResolveSnapshot(const std::string& folder) {
  const std::string snapshots = JoinPath(folder, "snapshots");
  if (!IsFolder(snapshots) || HoldsWeights(folder)) return folder;
  const std::vector<std::string> revisions = ListFolder(snapshots);
  if (const std::string reference = JoinPath(folder, "refs/main"); Exists(reference)) {
    const File file(reference);
    std::string text = ReadString(file, 0, std::min<Bytes>(file.size(), 256));
    text.resize(std::min(text.size(), text.find_first_of(" \r\n")));
    if (std::ranges::binary_search(revisions, text)) return JoinPath(snapshots, text);
  }
  if (revisions.size() > 1) {
    FailFile(folder, "has several snapshots and none is refs/main: name one of them");
  }
  return revisions.empty() ? folder : JoinPath(snapshots, revisions.front());
}

std::optional<Pipeline> FindPipeline(const std::string& path) {
  const std::optional<std::string> index_path = FindPipelineIndex(path);
  if (!index_path) return std::nullopt;
  const Settings index = Settings::FromJsonFile(*index_path);
  const std::string root = FolderOf(*index_path);
  Pipeline pipeline;
  for (const auto& [name, values] : index.entries()) {
    // A component is [library, class], and may add an object that says where it is.
    if (name.empty() || name.starts_with('_') || ContainsAny(name, {".", "/", "\\", ":"}) ||
        values.strings.size() < 2)
      continue;
    std::string subfolder = index.String(name + ".subfolder");
    if (subfolder.empty()) subfolder = name;
    if (!StaysInside(subfolder)) {
      FailFile(*index_path, "names the component '{}', which is outside its folder",
               Printable(subfolder));
    }
    std::string folder = JoinPath(root, subfolder);
    if (HoldsWeights(folder)) {
      pipeline.stages.push_back({name, std::move(folder), index.String(name + ".variant")});
    } else if (!ContainsAny(values.strings[1],
                            {"Tokenizer", "Scheduler", "Processor", "Extractor", "Guid"})) {
      pipeline.warnings.push_back(
          Format("the component '{}' has no weights in {}, and is not counted", Printable(name),
                 Printable(folder)));
    }
  }
  if (pipeline.stages.empty()) {
    // Some repositories are cloned for the single file that lies beside the index.
    if (*index_path != path && HoldsWeights(path)) return std::nullopt;
    FailFile(*index_path, "holds no model: none of the components that it names has weights");
  }
  std::ranges::sort(pipeline.stages, {}, [](const Pipeline::Stage& stage) {
    return std::pair(TurnOf(stage), std::string_view(stage.name));
  });
  return pipeline;
}

}  // namespace libpager
