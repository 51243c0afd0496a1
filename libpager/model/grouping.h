#pragma once

#include <string>
#include <vector>

#include "libpager/model/manifest.h"

namespace libpager {

// The tensors of one module: its data first, then its scales, zero points and bias.
struct Group {
  std::string name;  // The module's path.
  std::vector<Tensor> tensors;
};

std::vector<Group> GroupByModule(std::vector<Tensor> tensors);

}  // namespace libpager
