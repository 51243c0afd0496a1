#pragma once

#include <string>

namespace libpager {

// Prints what the model at `path` consists of.
void Inspect(const std::string& path, bool as_json);

}  // namespace libpager
