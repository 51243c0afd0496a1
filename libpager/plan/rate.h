#pragma once

#include <string>
#include <string_view>

namespace libpager {

// A plain number below this was meant as GB/s or MB/s.
inline constexpr double kSlowestRate = 100e3;

// "25GB/s", "25 GiB/s", or plain bytes a second. Refuses what could mean bits or another unit.
double ParseRate(std::string_view text);

// For people: "25 GB/s".
std::string FormatRate(double bytes_per_second);

}  // namespace libpager
