#pragma once

#include <vector>

#include "libpager/model/grouping.h"

namespace libpager {

// Sorts `groups` into the order in which a forward pass probably uses them. It goes by their names
// alone, so the result does not depend on how the files were written.
void SortByUse(std::vector<Group>& groups);

}  // namespace libpager
