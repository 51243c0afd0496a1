#include "libpager/model/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "libpager/base/error.h"
#include "libpager/model/json.h"
#include "libpager/model/read_limits.h"
#include "libpager/model/sniff.h"

namespace libpager {
namespace {

// Empty if too long: one huge key must not be copied for each of its children.
std::string DottedKey(JsonPath path) {
  std::string key;
  for (const std::string& part : path) {
    if (key.size() + part.size() > kMaxNameBytes) return {};
    if (!key.empty() && !part.empty()) key += '.';
    key += part;
  }
  return key;
}

std::optional<double> NumberIn(std::string_view text) {
  double number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return number;
}

// People and other tools also write 8 as 8.0 or "8".
std::optional<int64_t> WholeNumberIn(const JsonValue& value) {
  if (value.type == JsonValue::kInteger || value.type == JsonValue::kBoolean) return value.integer;
  const std::optional<double> number = NumberIn(value.text);
  const bool whole = number && std::abs(*number) < 0x1p53 && *number == std::trunc(*number);
  return whole ? std::optional(static_cast<int64_t>(*number)) : std::nullopt;
}

}  // namespace

Settings Settings::FromJson(std::string_view text, const std::string& subject) {
  Settings settings;
  Bytes key_bytes = 0;
  VisitJson(text, subject, [&](JsonPath path, const JsonValue& value) {
    if (path.empty()) return;
    const std::string key = DottedKey(path);
    key_bytes += key.size();
    if (settings.entries_.size() >= kMaxKeys || key_bytes > kMaxHeaderBytes) {
      Fail(PAGER_ERROR_BAD_FILE, "{} has more keys than the limit of {}, or of {} bytes in all",
           subject, kMaxKeys, kMaxHeaderBytes);
    }
    const std::optional<int64_t> number = WholeNumberIn(value);
    if (number) settings.Append(key, *number);
    Values& values = settings.At(key);
    if (value.type == JsonValue::kString) {
      settings.Append(key, value.text);
    } else if (value.type == JsonValue::kArray || value.type == JsonValue::kObject) {
      values.is_container = true;
    } else if (value.type == JsonValue::kNull) {
      values.has_more |= values.is_container;
    } else if (!number) {
      values.fraction = NumberIn(value.text);
      values.has_more = true;
    }
  });
  return settings;
}

Settings Settings::FromJsonFile(const std::string& path) {
  const File file(path);
  RefuseWellKnownImpostors(file);
  return FromJson(ReadJsonText(file, kMaxConfigBytes), Printable(path));
}

void Settings::Append(const std::string& key, int64_t value) {
  Values& values = entries_[key];
  values.has_more |= values.integers.size() == kLongestList;
  if (values.integers.size() < kLongestList) values.integers.push_back(value);
}

void Settings::Append(const std::string& key, std::string_view value) {
  Values& values = entries_[key];
  values.has_more |= values.strings.size() == kLongestList;
  if (values.strings.size() < kLongestList) values.strings.emplace_back(value);
}

std::ranges::subrange<Settings::Entries::const_iterator> Settings::Under(
    std::string_view prefix) const {
  const auto is_under = [&](const auto& entry) { return entry.first.starts_with(prefix); };
  const auto first = entries_.lower_bound(prefix);
  return {first, std::find_if_not(first, entries_.end(), is_under)};
}

const Settings::Values& Settings::Find(std::string_view key) const {
  static const Values kNone;
  const auto found = entries_.find(key);
  return found == entries_.end() ? kNone : found->second;
}

std::optional<int64_t> Settings::Integer(std::string_view key) const {
  const std::vector<int64_t>& list = Find(key).integers;
  return list.empty() ? std::nullopt : std::optional(list.front());
}

std::string Settings::String(std::string_view key) const {
  const std::vector<std::string>& list = Find(key).strings;
  return list.empty() ? std::string() : list.front();
}

}  // namespace libpager
