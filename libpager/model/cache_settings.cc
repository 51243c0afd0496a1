#include "libpager/model/cache_settings.h"

#include <algorithm>
#include <utility>

namespace libpager {
namespace {

// A name with one of these words speaks of the cache.
constexpr std::string_view kCacheWords =
    "kv cache caches cached window windows sliding swa mla recurrent recurrence loop loops cross "
    "compress compressed compression indexer";
// So does a name with one of these, unless it also has a word for some other part of a layer.
constexpr std::string_view kLayerWords =
    "attention attn layer layers head heads key value latent linear mamba ssm kda wkv conv "
    "shortconv ple state hybrid local chunk sparse memory";
constexpr std::string_view kOtherWords =
    "dropout pdrop drop bias eps epsilon norm layernorm rope rotary theta scale scaling scalar "
    "multiplier softcapping softmax temperature clamp clip gate gating sink sinks act activation "
    "expert experts moe router mlp ffn dense intermediate vision image audio video mtp nextn lm "
    "id2label label2id log dt init initializer implementation impl output input";

bool HasWordOf(std::string name, std::string_view list) {
  std::ranges::replace(name, '.', '_');
  for (std::string_view rest = name; !rest.empty();) {
    if (IsListed(TakeSegment(rest, '_'), list)) return true;
  }
  return false;
}

bool SpeaksOfCache(std::string_view key) {
  const std::string name = Lowercase(key);
  return HasWordOf(name, kCacheWords) ||
         (HasWordOf(name, kLayerWords) && !HasWordOf(name, kOtherWords));
}

bool IsOn(const Settings::Values& values) {
  return values.has_more || (values.is_container && !values.integers.empty()) ||
         std::ranges::any_of(values.integers, [](int64_t value) { return value != 0; }) ||
         std::ranges::any_of(values.strings, [](const std::string& text) { return !text.empty(); });
}

[[noreturn]] void RejectValue(std::string_view key) {
  throw UnknownCache("the value of its setting {} is not understood", key);
}

}  // namespace

bool IsListed(std::string_view word, std::string_view list) {
  while (!list.empty()) {
    if (TakeSegment(list, ' ') == word) return true;
  }
  return false;
}

CacheSettings::CacheSettings(const Settings& settings, std::string prefix,
                             std::string_view defaults)
    : settings_(settings),
      prefix_(std::move(prefix)),
      defaults_(Settings::FromJson(defaults, "an architecture's defaults")) {}

void CacheSettings::SelectLayer(int64_t layer, int64_t layer_count) {
  layer_ = layer;
  layer_count_ = layer_count;
}

void CacheSettings::UseLayerSettings(std::string_view group) {
  if (std::exchange(layer_group_, group) == group) return;
  const std::string start = prefix_ + layer_group_ + ".";
  for (const auto& [key, values] : settings_.Under(start)) {
    // The number may be written with zeros in front.
    if (const auto layer = AsNumber(std::string_view(key).substr(start.size()))) {
      layer_prefixes_[*layer] = key.substr(prefix_.size()) + ".";
    }
  }
}

const Settings::Values* CacheSettings::Find(std::string_view key) {
  const auto in = [](const Settings& settings, std::string_view name) {
    const auto found = settings.entries().find(name);
    return found == settings.entries().end() ? nullptr : &found->second;
  };
  const std::string& name = *read_.emplace(key).first;
  if (const auto own = layer_prefixes_.find(layer_); own != layer_prefixes_.end()) {
    const std::string& own_name = *read_.insert(own->second + name).first;
    if (const Settings::Values* values = in(settings_, prefix_ + own_name)) return values;
  }
  const Settings::Values* values = in(settings_, prefix_ + name);
  return values != nullptr ? values : in(defaults_, name);
}

const Settings::Values& CacheSettings::Values(std::string_view key) {
  static const Settings::Values kNull;
  const Settings::Values* values = Find(key);
  return values != nullptr ? *values : kNull;
}

std::optional<int64_t> CacheSettings::Number(Words keys, int64_t largest) {
  std::optional<int64_t> number;
  for (const std::string_view key : keys) {
    const std::vector<int64_t>& list = Numbers(key);
    if (IsList(key) || list.size() > 1) RejectValue(key);
    if (list.empty()) continue;
    if (list[0] > largest) RejectValue(key);
    if (number && number != list[0]) throw UnknownCache("its setting {} contradicts another", key);
    number = list[0];
  }
  return number;
}

int64_t CacheSettings::Size(Words keys, int64_t largest) {
  const int64_t size = Number(keys, largest).value_or(0);
  if (size == 0) throw UnknownCache("it gives no {}", *keys.begin());
  return size;
}

std::optional<double> CacheSettings::Fraction(std::string_view key) {
  const std::optional<double> fraction = Values(key).fraction;
  if (!fraction) return Number({key}, 1);
  if (IsList(key) || *fraction <= 0 || *fraction >= 1) RejectValue(key);
  return fraction;
}

std::string_view CacheSettings::Text(std::string_view key) {
  const std::vector<std::string>& list = Texts(key);
  if (IsList(key)) RejectValue(key);
  return list.empty() ? std::string_view() : list.back();
}

const std::vector<int64_t>& CacheSettings::Numbers(std::string_view key) {
  const Settings::Values& values = Values(key);
  // A string of digits is in both lists.
  const bool has_word = std::ranges::any_of(values.strings, [](const std::string& text) {
    return text.empty() || text.find_first_not_of("0123456789.") != text.npos;
  });
  if (values.has_more || has_word || values.strings.size() > values.integers.size() ||
      std::ranges::any_of(values.integers, [](int64_t value) { return value < 0; })) {
    RejectValue(key);
  }
  return values.integers;
}

const std::vector<std::string>& CacheSettings::Texts(std::string_view key) {
  const Settings::Values& values = Values(key);
  if (values.has_more || !values.integers.empty()) RejectValue(key);
  return values.strings;
}

void CacheSettings::CheckEntryForEachLayer(std::string_view key, size_t entries) const {
  if (std::cmp_less(entries, layer_count_)) {
    throw UnknownCache("its setting {} has {} entries for {} layers", key, entries, layer_count_);
  }
}

std::optional<int64_t> CacheSettings::LayerNumber(std::string_view key) {
  if (!IsList(key)) return Number({key});
  const std::vector<int64_t>& list = Numbers(key);
  CheckEntryForEachLayer(key, list.size());
  if (list[layer_] > kLargestSize) RejectValue(key);
  return list[layer_];
}

std::string_view CacheSettings::LayerText(std::string_view key) {
  const std::vector<std::string>& list = Texts(key);
  CheckEntryForEachLayer(key, list.size());
  return list[layer_];
}

void CacheSettings::Expect(Words keys, int64_t value) {
  for (const std::string_view key : keys) {
    if (Number({key}).value_or(value) != value) {
      throw UnknownCache("its setting {} contradicts another", key);
    }
  }
}

void CacheSettings::Ignore(std::string_view keys) {
  while (!keys.empty()) Find(TakeSegment(keys, ' '));
}

void CacheSettings::CheckNothingIsLeft() const {
  for (const auto& [whole_key, values] : settings_.Under(prefix_)) {
    const std::string_view key = std::string_view(whole_key).substr(prefix_.size());
    // What is inside an object such as "vision_config" is about something else.
    const std::string_view object = key.substr(0, key.find('.'));
    if (!read_.contains(key) && IsOn(values) && SpeaksOfCache(object) && SpeaksOfCache(key)) {
      throw UnknownCache("its setting {} is not understood", key);
    }
  }
}

}  // namespace libpager
