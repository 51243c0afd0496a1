#include "libpager/base/units.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "libpager/base/error.h"
#include "libpager/base/text.h"

namespace libpager {
namespace {

struct Quantity {
  long double number;
  std::string unit;  // In lower case.
};

std::optional<Quantity> ParseQuantity(std::string_view text) {
  text = Trimmed(text);
  Quantity quantity{};
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), quantity.number);
  if (error != std::errc() || !std::isfinite(quantity.number) || quantity.number < 0) return {};
  quantity.unit = LowerCase(Trimmed(text.substr(end - text.data())));
  return quantity;
}

std::optional<long double> BytesIn(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit[0]);
  if (prefix == std::string_view::npos) return {};
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000.0L, prefix + 1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024.0L, prefix + 1);
  return {};
}

std::string_view WithoutPerSecond(std::string_view text) {
  text = Trimmed(text);
  for (const std::string_view suffix : {"/s", "/ s", "/S", "/sec", "ps"}) {
    if (text.ends_with(suffix)) return Trimmed(text.substr(0, text.size() - suffix.size()));
  }
  return text;
}

constexpr Bytes kSmallestPage = 4 * kKiB;

std::string UnitFor(Bytes number) {
  return Format("; a number alone counts bytes, so give it a unit, as in {}{}", number,
                number < 256 ? "GiB" : "MiB");
}

}  // namespace

Bytes ParseSize(std::string_view text, Bytes whole) {
  if (const auto quantity = ParseQuantity(text)) {
    const bool percent = quantity->unit == "%";
    if (percent && whole == 0) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is a share of nothing here; give a size like 8GiB",
           Printable(text));
    }
    if (const auto unit = percent ? static_cast<long double>(whole) : BytesIn(quantity->unit)) {
      // The nudge keeps 0.3 GB from landing one byte short.
      const long double bytes = quantity->number * *unit / (percent ? 100 : 1) + 1e-4L;
      if (bytes < 0x1p62L) return static_cast<Bytes>(bytes);
    }
  }
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not a size; write it like 8GiB, 7.5GB, 512m or 50%",
       Printable(text));
}

double ParsePercent(std::string_view text) {
  const auto quantity = ParseQuantity(text);
  if (quantity && quantity->unit == "%" && quantity->number > 0 && quantity->number <= 100)
    return static_cast<double>(quantity->number / 100);
  Fail(PAGER_ERROR_INVALID_ARGUMENT,
       "'{}' is not a share above 0 and up to 100%; write it like 17%", Printable(text));
}

Bytes ParseBudget(std::string_view text, Bytes whole, bool may_be_zero) {
  const Bytes bytes = ParseSize(text, whole);
  if (bytes == 0 && !may_be_zero) Fail(PAGER_ERROR_INVALID_ARGUMENT, "a budget must be above zero");
  // A card's memory is often given in MiB, with no unit.
  const bool has_unit = std::isdigit(static_cast<unsigned char>(Trimmed(text).back())) == 0;
  if (bytes > 0 && bytes < (has_unit ? kSmallestPage : 256 * kKiB))
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} is too small{}", FormatSize(bytes), UnitFor(bytes));
  return bytes;
}

std::string AskForUnit(Bytes budget) {
  return budget > 0 && budget < kSmallestPage ? UnitFor(budget) : "";
}

Seconds ParseDuration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"", 1}, {"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"min", 60}}};
  constexpr double kLongest = 1e9;  // Still fits a count of nanoseconds.
  if (const auto quantity = ParseQuantity(text)) {
    for (const auto& [unit, seconds] : kUnits) {
      const double time = static_cast<double>(quantity->number) * seconds;
      if (quantity->unit == unit && time < kLongest) return Seconds(time);
    }
  }
  Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not a time; write it like 100ms or 1.5s",
       Printable(text));
}

double ParseRate(std::string_view text) {
  const auto refuse = [&](const char* why) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "'{}' {}; write it like 25GB/s or 25 GiB/s, or in plain bytes a second", Printable(text),
         why);
  };
  const std::string_view size = WithoutPerSecond(text);
  if (size.ends_with('b') || size.ends_with("bit")) refuse("could mean bits or bytes");
  double rate = 0;
  try {
    rate = static_cast<double>(ParseSize(size));
  } catch (const Error&) {
    refuse("is not a rate");
  }
  const bool has_unit = std::isalpha(static_cast<unsigned char>(size.back())) != 0;
  if (has_unit && !size.ends_with('B') && !size.ends_with("bytes")) {
    refuse("could mean bits or bytes");
  }
  if (rate < kSlowestRate) refuse(has_unit ? "is too slow to be meant" : "needs a unit");
  return rate;
}

std::string FormatSize(Bytes bytes) {
  if (bytes < kKiB) return Format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; value >= kKiB && unit + 1 < kUnits.size(); ++unit) value /= kKiB;
  return Format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, kUnits[unit]);
}

std::string FormatDuration(Seconds time) {
  const double seconds = time.count();
  if (seconds >= 100) return Format("{:.0f} s", seconds);
  if (seconds >= 0.9995) return Format("{:.3g} s", seconds);
  if (seconds >= 0.9995e-3) return Format("{:.3g} ms", seconds * 1e3);
  return Format("{:.3g} us", seconds * 1e6);
}

std::string FormatRate(double bytes_per_second) {
  return bytes_per_second < 1e9 ? Format("{:.4g} MB/s", bytes_per_second / 1e6)
                                : Format("{:.4g} GB/s", bytes_per_second / 1e9);
}

std::string FormatSizeAtLeast(Bytes bytes) {
  if (bytes >= 16 * kMiB || bytes % kMiB == 0) return Format("{}MiB", DivideUp(bytes, kMiB));
  return Format("{}KiB", DivideUp(bytes, kKiB));
}

}  // namespace libpager
