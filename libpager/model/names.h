#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "libpager/base/format.h"

// Small questions about the names of tensors and files.
namespace libpager {

using Words = std::initializer_list<std::string_view>;

inline bool IsOneOf(std::string_view text, Words words) {
  return std::find(words.begin(), words.end(), text) != words.end();
}

inline bool ContainsAny(std::string_view text, Words words) {
  return std::any_of(words.begin(), words.end(),
                     [&](std::string_view word) { return text.find(word) != text.npos; });
}

inline bool RemoveSuffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

// Removes and returns what precedes the first `separator`, or everything.
inline std::string_view TakeSegment(std::string_view& text, char separator = '.') {
  const std::string_view segment = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(segment.size() + 1, text.size()));
  return segment;
}

inline std::string_view LastSegment(std::string_view name) {
  return name.substr(name.rfind('.') + 1);
}

// The value of `text`, if it is digits alone.
inline std::optional<uint32_t> AsNumber(std::string_view text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

inline std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

// For people: "a, b, ...", printable, with no more than `most` of them. `name` gives an item's.
template <typename Items, typename Name = std::identity>
std::string ListOf(const Items& items, Name name = {}, size_t most = SIZE_MAX) {
  std::string list;
  for (size_t i = 0; i < std::min(items.size(), most); ++i) {
    list += (i == 0 ? "" : ", ") + Printable(std::invoke(name, items[i]));
  }
  return items.size() > most ? list + ", ..." : list;
}

}  // namespace libpager
