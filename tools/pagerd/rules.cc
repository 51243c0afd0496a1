#include "tools/pagerd/rules.h"

#include <fnmatch.h>
#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <utility>

#include "libpager/base/error.h"
#include "libpager/model/json.h"
#include "libpager/share/protocol.h"

namespace libpager {
namespace {

constexpr Bytes kLargestFile = kMiB;
constexpr Seconds kLongestIdleTime{86400};

uint32_t NumberOf(const char* kind, const std::string& name) {
  uint32_t number = 0;
  const char* end = name.data() + name.size();
  if (const auto read = std::from_chars(name.data(), end, number);
      read.ec != std::errc() || read.ptr != end) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no {} '{}'", kind, Printable(name));
  }
  return number;
}

void Expect(bool holds, const char* what) {
  if (!holds) Fail(PAGER_ERROR_INVALID_ARGUMENT, "it must be {}", what);
}

std::string TextOf(const JsonValue& value) {
  if (value.type == JsonValue::kInteger) return std::to_string(value.integer);
  Expect(value.type == JsonValue::kString, "a string or a whole number");
  return std::string(value.text);
}

std::string SizeOf(const JsonValue& value) {
  std::string text = TextOf(value);
  ParseSize(text, kGiB);
  return text;
}

}  // namespace

uint32_t FindUser(const std::string& name) {
  const passwd* found = getpwnam(name.c_str());
  return found != nullptr ? found->pw_uid : NumberOf("user", name);
}

uint32_t FindGroup(const std::string& name) {
  const group* found = getgrnam(name.c_str());
  return found != nullptr ? found->gr_gid : NumberOf("group", name);
}

Rules::Rules(const std::string& path) { Read(ReadJsonText(File(path), kLargestFile), path); }

// A misspelt key would lift a limit unnoticed, so none is passed over.
void Rules::Read(std::string_view text, const std::string& path) {
  const auto read_rule = [](const std::string& key, const JsonValue& value, Rule& rule) {
    if (key == "name") return void(rule.name = TextOf(value));
    if (key == "user") return void(rule.user = FindUser(TextOf(value)));
    if (key == "limit") return void(rule.limit = SizeOf(value));
    if (key == "minimum") return void(rule.minimum = SizeOf(value));
    if (key == "share") {
      Expect(value.type == JsonValue::kBoolean, "true or false");
      return void(rule.may_share = value.integer != 0);
    }
    Expect(key == "priority", "name, user, limit, minimum, priority or share");
    Expect(value.type == JsonValue::kInteger && std::in_range<int32_t>(value.integer),
           "a whole number");
    rule.priority = static_cast<int32_t>(value.integer);
  };
  const auto read_setting = [&](const std::string& key, const JsonValue& value) {
    if (key == "clients") return Expect(value.type == JsonValue::kArray, "a list");
    if (key == "version")
      return Expect(value.type == JsonValue::kInteger && value.integer == 1, "1 for this release");
    Expect(key == "idle_after", "version, idle_after or clients");
    idle_after_ = ParseDuration(value.type == JsonValue::kOtherNumber ? std::string(value.text)
                                                                      : TextOf(value));
    Expect(idle_after_.count() > 0 && idle_after_ <= kLongestIdleTime,
           "above zero, and at most a day");
  };
  VisitJson(text, path, [&](JsonPath keys, const JsonValue& value) {
    try {
      if (keys.size() == 1) read_setting(keys[0], value);
      if (keys.size() == 2) Expect(value.type == JsonValue::kObject, "a list of objects");
      if (keys.size() == 2) rules_.emplace_back();
      if (keys.size() == 3) read_rule(keys[2], value, rules_.back());
    } catch (const Error& error) {
      Fail(PAGER_ERROR_BAD_FILE, "{}: '{}': {}", path, Printable(keys[keys.size() == 3 ? 2 : 0]),
           error.what());
    }
  });
}

// Every limit that matches holds. Of the rest, the first rule to name it decides.
Terms Rules::TermsFor(const std::string& name, uint32_t user, Bytes device_total) const {
  Terms terms{.limit = share::kUnlimited};
  std::optional<Bytes> minimum;
  for (const Rule& rule : rules_) {
    if (rule.user.value_or(user) != user || fnmatch(rule.name.c_str(), name.c_str(), 0) != 0)
      continue;
    if (!rule.limit.empty())
      terms.limit = std::min(terms.limit, ParseSize(rule.limit, device_total));
    if (!minimum && !rule.minimum.empty()) minimum = ParseSize(rule.minimum, device_total);
    terms.may_share = terms.may_share && rule.may_share;
    if (!terms.priority) terms.priority = rule.priority;
  }
  terms.guaranteed = std::min(minimum.value_or(0), terms.limit);
  return terms;
}

}  // namespace libpager
