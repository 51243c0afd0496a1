#pragma once

#include <cstdlib>
#include <string>

#include "libpager/os/path.h"

namespace libpager::test {

// Sets an environment variable until it is destroyed.
class ScopedVariable {
 public:
#ifdef _WIN32
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    _wputenv_s(ToPath(name).c_str(), ToPath(value).c_str());
  }
  ~ScopedVariable() { _putenv_s(name_, ""); }
#else
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { unsetenv(name_); }
#endif

 private:
  const char* name_;
};

}  // namespace libpager::test
