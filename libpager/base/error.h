#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "libpager/base/format.h"
#include "pager/pager.h"

namespace libpager {

// Every failure inside the library. The C ABI turns it into a status and a message.
class Error : public std::runtime_error {
 public:
  Error(pager_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  pager_status status() const { return status_; }
  // Whether asking for less memory could succeed.
  bool lacks_room() const {
    return status_ == PAGER_ERROR_BUDGET_TOO_SMALL || status_ == PAGER_ERROR_BUSY;
  }

 private:
  pager_status status_;
};

template <typename... Args>
[[noreturn]] void Fail(pager_status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(status, Format(format, std::forward<Args>(args)...));
}

// That of the exception in flight.
inline pager_status StatusInFlight() noexcept try { throw; } catch (const Error& error) {
  return error.status();
} catch (...) {
  return PAGER_ERROR_INTERNAL;
}

}  // namespace libpager
