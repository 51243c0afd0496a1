#pragma once

#include <string_view>

namespace libpager::test {

// Opens `input` as a model file and, if it may be JSON, as a config and a pipeline's index too.
// Returns whether it was accepted as a model file. Throws std::logic_error if a reader returns an
// unsound model, or fails with anything but one line about a bad file.
bool FuzzReaders(std::string_view input);

}  // namespace libpager::test
