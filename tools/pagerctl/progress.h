#pragma once

#include <cstdio>
#include <string>

#include "libpager/os/console.h"

namespace libpager {

// One line on stderr that is rewritten as work goes on, if that is a terminal.
class Progress {
 public:
  Progress() = default;
  ~Progress() { Show(""); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void Show(const std::string& line) const {
    if (on_terminal_) std::fputs(("\r\033[K" + line).c_str(), stderr);
  }

 private:
  const bool on_terminal_ = IsTerminal(stderr);
};

}  // namespace libpager
