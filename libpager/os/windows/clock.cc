#include "libpager/os/clock.h"

#include "libpager/os/windows/win32.h"

namespace libpager {

Clock::time_point Clock::now() noexcept {
  LARGE_INTEGER rate{};
  LARGE_INTEGER count{};
  QueryPerformanceFrequency(&rate);
  QueryPerformanceCounter(&count);
  return time_point(std::chrono::seconds(count.QuadPart / rate.QuadPart) +
                    duration(count.QuadPart % rate.QuadPart * period::den / rate.QuadPart));
}

}  // namespace libpager
