#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "libpager/model/grouping.h"

// What a module does, going by the names that model code customarily gives it.
namespace libpager {

// The repeated block that `module` is in, such as "model.layers.3". Empty if there is none.
std::string_view BlockOf(std::string_view module);

bool IsTokenEmbedding(const Group& group);
bool IsOutputHead(std::string_view module);

// Nothing unless `group` is a routed expert or a fused stack of them. Otherwise the number of
// experts that it shows there are at least, which is 0 if it does not show.
std::optional<int64_t> ExpertsShownBy(const Group& group);

}  // namespace libpager
