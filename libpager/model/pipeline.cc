#include "libpager/model/pipeline.h"

#include "libpager/base/error.h"
#include "libpager/model/file_name.h"
#include "libpager/model/folder.h"
#include "libpager/model/names.h"
#include "libpager/model/settings.h"

namespace libpager {
namespace {

std::optional<std::string> FindIndex(const std::string& path) {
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

std::optional<Pipeline> FindPipeline(const std::string& path) {
  const std::optional<std::string> index_path = FindIndex(path);
  if (!index_path) return std::nullopt;
  const Settings index = Settings::FromJsonFile(*index_path);
  const std::string root = FolderOf(*index_path);
  Pipeline pipeline;
  for (const auto& [name, values] : index.entries()) {
    // A component is [library, class], and may add an object that says where it is.
    if (name.empty() || name.starts_with('_') || ContainsAny(name, {".", "/"}) ||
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
