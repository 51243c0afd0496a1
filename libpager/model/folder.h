#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libpager/model/checkpoint.h"

namespace libpager {

// Reads the one model in `folder`, counting it once however many copies lie there. `variant`, such
// as "fp16", is the copy to prefer.
Checkpoint ReadFolder(const std::string& folder, const std::string& variant = {});

// The current snapshot if `folder` is a repository in a Hugging Face cache, or else `folder`.
std::string ResolveSnapshot(const std::string& folder);

// The networks of a diffusers pipeline, and where they are.
struct Pipeline {
  struct Stage {
    std::string name;
    std::string folder;
    std::string variant;
  };
  std::vector<Stage> stages;  // In the order in which they run.
  std::vector<std::string> warnings;
};

// Nothing unless `path` is a model_index.json, or a folder with one.
std::optional<Pipeline> FindPipeline(const std::string& path);

}  // namespace libpager
