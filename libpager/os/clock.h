#pragma once

#include <chrono>

namespace libpager {

// The time since the machine started. MinGW's steady_clock is the date, which can be set back.
struct Clock {
  // NOLINTBEGIN(readability-identifier-naming): the standard names these.
  using duration = std::chrono::nanoseconds;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<Clock>;
  static constexpr bool is_steady = true;

  static time_point now() noexcept;
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace libpager
