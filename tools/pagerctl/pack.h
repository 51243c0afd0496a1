#pragma once

#include <string>

namespace libpager {

// Writes the packed caches of the model at `path`, and prints their sizes.
void Pack(const std::string& path, bool as_json);

}  // namespace libpager
