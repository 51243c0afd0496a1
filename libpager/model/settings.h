#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace libpager {

// What a model says about itself: a config.json, safetensors metadata or GGUF keys, flattened to
// dotted keys such as "text_config.head_dim". A scalar is a list of one. Booleans are 0 and 1, and
// a null is a key with no values.
class Settings {
 public:
  struct Values {
    std::vector<int64_t> integers;
    std::vector<std::string> strings;
    std::optional<double> fraction;  // Of JSON: the last number that is not whole.
    bool is_container = false;       // A list or an object, perhaps an empty one.
    bool has_more = false;           // The file has values here that the two lists lack.
  };
  using Entries = std::map<std::string, Values, std::less<>>;

  // Lists are cut here: those that matter have an entry a layer, and vocabularies do not matter.
  static constexpr size_t kLongestList = 1024;

  static Settings FromJson(std::string_view text, const std::string& subject);
  static Settings FromJsonFile(const std::string& path);

  void Append(const std::string& key, int64_t value);
  void Append(const std::string& key, std::string_view value);
  Values& At(const std::string& key) { return entries_[key]; }  // Adds the key if need be.
  // Takes the keys of `other` that are not here yet.
  void Merge(Settings other) { entries_.merge(other.entries_); }

  const Entries& entries() const { return entries_; }
  std::ranges::subrange<Entries::const_iterator> Under(std::string_view prefix) const;
  const Values& Find(std::string_view key) const;  // Empty lists if there is no such key.
  std::optional<int64_t> Integer(std::string_view key) const;
  std::string String(std::string_view key) const;  // Empty if there is none.

 private:
  Entries entries_;
};

}  // namespace libpager
