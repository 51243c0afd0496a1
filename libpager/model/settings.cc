#include "libpager/model/settings.h"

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

}  // namespace

Settings Settings::FromJson(std::string_view text, const std::string& subject) {
  Settings settings;
  Bytes key_bytes = 0;
  VisitJson(text, subject, [&](JsonPath path, const JsonValue& value) {
    const bool is_integer = value.type == JsonValue::kInteger || value.type == JsonValue::kBoolean;
    if (!is_integer && value.type != JsonValue::kString) return;
    const std::string key = DottedKey(path);
    key_bytes += key.size();
    if (settings.entries_.size() >= kMaxKeys || key_bytes > kMaxHeaderBytes) {
      Fail(PAGER_ERROR_BAD_FILE, "{} has more keys than the limit of {}, or of {} bytes in all",
           subject, kMaxKeys, kMaxHeaderBytes);
    }
    if (is_integer) {
      settings.Append(key, value.integer);
    } else {
      settings.Append(key, value.text);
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
  std::vector<int64_t>& list = entries_[key].integers;
  if (list.size() < kLongestList) list.push_back(value);
}

void Settings::Append(const std::string& key, std::string_view value) {
  std::vector<std::string>& list = entries_[key].strings;
  if (list.size() < kLongestList) list.emplace_back(value);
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
