// Text as people type it.
#pragma once

#include <string>
#include <string_view>

namespace libpager {

std::string_view Trimmed(std::string_view text);
// Without blanks and one pair of quotes around it. cmd.exe leaves both in a variable.
std::string_view Unquoted(std::string_view text);
// Of its ASCII letters.
std::string LowerCase(std::string_view text);

}  // namespace libpager
