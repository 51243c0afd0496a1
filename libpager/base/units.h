#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace libpager {

using Bytes = uint64_t;
using Seconds = std::chrono::duration<double>;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kGiB = 1024 * kMiB;

constexpr uint64_t DivideUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) { return DivideUp(value, unit) * unit; }
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) { return value / unit * unit; }
// What is left of `bytes`, which may be nothing.
constexpr Bytes Less(Bytes bytes, Bytes taken) { return bytes > taken ? bytes - taken : 0; }

// "8GiB" and "8g" are powers of 1024, "7.5 GB" of 1000, and "50%" is of `whole` (0 if none).
Bytes ParseSize(std::string_view text, Bytes whole = 0);
// The same, but it must be enough for something.
Bytes ParseBudget(std::string_view text, Bytes whole = 0, bool may_be_zero = false);
// To add to a message about a budget: nothing, unless it is so small that its unit was forgotten.
std::string AskForUnit(Bytes budget);

// "17%" is 0.17. It must be above 0 and at most 100%.
double ParsePercent(std::string_view text);

// "100ms", "1.5s", "250us", "2min", or plain seconds.
Seconds ParseDuration(std::string_view text);

// A plain number below this was meant as GB/s or MB/s.
inline constexpr double kSlowestRate = 100e3;
// "25GB/s", "25 GiB/s", or plain bytes a second. Refuses what could mean bits or another unit.
double ParseRate(std::string_view text);

// For people: "1.25 GiB", "130 ms", "25 GB/s".
std::string FormatSize(Bytes bytes);
std::string FormatDuration(Seconds time);
std::string FormatRate(double bytes_per_second);

// A size that ParseSize reads back as at least `bytes`, such as "1002MiB".
std::string FormatSizeAtLeast(Bytes bytes);

}  // namespace libpager
