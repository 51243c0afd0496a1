#pragma once

#include <optional>
#include <string>
#include <vector>

namespace libpager {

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
