// How the C ABI and pagerctl write JSON. The library is slow to compile, so include this sparingly.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace libpager {

using OutputJson = nlohmann::ordered_json;

template <typename Value>
OutputJson OrNull(const std::optional<Value>& value) {
  return value ? OutputJson(*value) : OutputJson();
}

inline OutputJson OrNull(const std::string& text) {
  return text.empty() ? OutputJson() : OutputJson(text);
}

// In ASCII, even where a name from a file is not UTF-8.
inline std::string Dump(const OutputJson& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, OutputJson::error_handler_t::replace);
}

}  // namespace libpager
