#include "libpager/model/folder.h"

#include <tuple>

#include "libpager/base/error.h"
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

bool HoldsWeights(const std::string& folder) {
  return IsFolder(folder) && (!ListModelFiles(folder).empty() || FindPickle(folder));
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

}  // namespace libpager
