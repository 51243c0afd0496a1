#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "pager/pager.h"

namespace libpager {

// Owns a file descriptor or a Windows handle, which has 32 significant bits. Or it owns none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Why this thread's last call to the system failed.
std::string LastSystemError();

// Throws with that.
[[noreturn]] void FailTo(std::string_view action, std::string_view path = {},
                         pager_status status = PAGER_ERROR_IO);

}  // namespace libpager
