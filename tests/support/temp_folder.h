#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>

#include "libpager/os/path.h"

namespace libpager::test {

// A new folder, removed with its contents at the end of the scope.
class TempFolder {
 public:
  TempFolder() {
    std::random_device random;
    do {
      path_ = std::filesystem::temp_directory_path() / ("pager-test-" + std::to_string(random()));
    } while (!std::filesystem::create_directory(path_));
  }
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  std::string path() const { return ToText(path_); }
  std::string operator/(std::string_view name) const {
    return ToText((path_ / ToPath(name)).make_preferred());
  }

  // Writes a file, and the folders that lead to it. Returns its path.
  std::string Write(std::string_view name, std::string_view contents) const {
    const std::filesystem::path path = ToPath(*this / name);
    std::filesystem::create_directories(path.parent_path());
    std::ofstream out(path, std::ios::binary);
    if (!(out << contents).flush()) throw std::runtime_error("cannot write " + ToText(path));
    return ToText(path);
  }

 private:
  std::filesystem::path path_;
};

}  // namespace libpager::test
