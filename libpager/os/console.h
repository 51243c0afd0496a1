#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

namespace libpager {

// Those that main() got, in UTF-8.
std::vector<std::string> Arguments(int count, char** arguments);

// While the result lives, the terminal takes UTF-8 and escape sequences, if it can.
std::shared_ptr<void> PrepareTerminal();

// Whether it is a terminal that obeys escape sequences.
bool IsTerminal(std::FILE* stream);

}  // namespace libpager
