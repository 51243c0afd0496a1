#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace libpager {

// Out of line, so that fmt's machinery is compiled once and not in every file.
std::string FormatArguments(fmt::string_view format, fmt::format_args arguments);

template <typename... Args>
std::string Format(fmt::format_string<Args...> format, Args&&... args) {
  return FormatArguments(format, fmt::make_format_args(args...));
}

// `text` with control characters and broken UTF-8 escaped, for names that come from files.
std::string Printable(std::string_view text);

}  // namespace libpager
