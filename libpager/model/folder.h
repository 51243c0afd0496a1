#pragma once

#include <string>

#include "libpager/model/checkpoint.h"

namespace libpager {

// Reads the one model in `folder`, counting it once however many copies lie there. `variant`, such
// as "fp16", is the copy to prefer.
Checkpoint ReadFolder(const std::string& folder, const std::string& variant = {});

// Whether `folder` has weights in any format, ours or not.
bool HoldsWeights(const std::string& folder);

// The current snapshot if `folder` is a repository in a Hugging Face cache, or else `folder`.
std::string ResolveSnapshot(const std::string& folder);

}  // namespace libpager
