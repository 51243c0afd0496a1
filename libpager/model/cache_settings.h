// Sizes a model's key-value cache from its settings, for each engine.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "libpager/base/format.h"
#include "libpager/model/attention.h"
#include "libpager/model/names.h"
#include "libpager/model/settings.h"

namespace libpager {

// Ends an attempt to size a cache. The model still opens, and the message says why the size is
// unknown.
class UnknownCache : public std::runtime_error {
 public:
  template <typename... Args>
  explicit UnknownCache(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(Printable(Format(format, std::forward<Args>(args)...))) {}
};

// Whether `word` is in `list`, whose words are separated by spaces.
bool IsListed(std::string_view word, std::string_view list);

// Reads the settings under one prefix strictly, and remembers which it read, so that one which
// speaks of the cache and was left out can be noticed. Each method throws UnknownCache if a value
// is missing or not of its kind. Where a method takes several keys, they name the same thing.
class CacheSettings {
 public:
  // The product of three such sizes, summed over the layers, does not overflow.
  static constexpr int64_t kLargestSize = int64_t{1} << 17;
  static constexpr int64_t kLargestWindow = int64_t{1} << 32;

  // `defaults` is a JSON object, for the keys that the file lacks.
  CacheSettings(const Settings& settings, std::string prefix, std::string_view defaults = "{}");

  // The layer whose entry of a list, and whose own settings, are read from now on.
  void SelectLayer(int64_t layer, int64_t layer_count);
  int64_t layer() const { return layer_; }
  int64_t layer_count() const { return layer_count_; }
  // Lets "`group`.N.key" stand for "key" in layer N.
  void UseLayerSettings(std::string_view group);

  bool Has(std::string_view key) { return Find(key) != nullptr; }  // Even as a null.
  bool IsList(std::string_view key) { return Values(key).is_container; }
  // Nothing if it is missing or null. Never negative.
  std::optional<int64_t> Number(Words keys, int64_t largest = kLargestSize);
  int64_t Size(Words keys, int64_t largest = kLargestSize);  // At least 1.
  bool Flag(std::string_view key) { return Number({key}).value_or(0) != 0; }
  std::optional<double> Fraction(std::string_view key);  // From 0 to 1.
  std::string_view Text(std::string_view key);           // Empty if there is none.
  const std::vector<int64_t>& Numbers(std::string_view key);
  const std::vector<std::string>& Texts(std::string_view key);
  // The selected layer's entry of a list, or the one number that all layers have.
  std::optional<int64_t> LayerNumber(std::string_view key);
  std::string_view LayerText(std::string_view key);

  // For a key that repeats what others say: it must be `value`, if it is there.
  void Expect(Words keys, int64_t value);
  // For keys that are known to leave the cache as it is, with spaces between them.
  void Ignore(std::string_view keys);
  // Throws if a setting that is on, and whose name speaks of the cache, was not read.
  void CheckNothingIsLeft() const;

 private:
  const Settings::Values* Find(std::string_view key);
  const Settings::Values& Values(std::string_view key);
  void CheckEntryForEachLayer(std::string_view key, size_t entries) const;

  const Settings& settings_;
  const std::string prefix_;
  const Settings defaults_;
  std::set<std::string, std::less<>> read_;  // Without the prefix.
  std::string layer_group_;
  std::map<int64_t, std::string> layer_prefixes_;
  int64_t layer_ = 0;
  int64_t layer_count_ = 0;
};

// Not a key of any file: the type of the weights, which counts if the config names none.
inline constexpr const char* kWeightsTypeKey = "<dtype of the weights>";

// The cache that transformers allocates for a config.json, whose language model's settings start
// with `prefix`.
AttentionGeometry CacheFromConfig(const Settings& config, const std::string& prefix);

// The cache that llama.cpp allocates for a GGUF file with these keys.
AttentionGeometry CacheFromGgufKeys(const Settings& keys, const std::string& architecture);

}  // namespace libpager
