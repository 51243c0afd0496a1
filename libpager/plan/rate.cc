#include "libpager/plan/rate.h"

#include <cctype>

#include "libpager/base/error.h"
#include "libpager/base/units.h"

namespace libpager {
namespace {

std::string_view WithoutTrailingBlanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string_view WithoutPerSecond(std::string_view text) {
  text = WithoutTrailingBlanks(text);
  for (const std::string_view suffix : {"/s", "/ s", "/S", "/sec", "ps"}) {
    if (text.ends_with(suffix)) {
      return WithoutTrailingBlanks(text.substr(0, text.size() - suffix.size()));
    }
  }
  return text;
}

}  // namespace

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

std::string FormatRate(double bytes_per_second) {
  return bytes_per_second < 1e9 ? Format("{:.4g} MB/s", bytes_per_second / 1e6)
                                : Format("{:.4g} GB/s", bytes_per_second / 1e9);
}

}  // namespace libpager
