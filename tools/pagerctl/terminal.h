// How the commands that read a model talk to people.
#pragma once

#include <cstdio>

#include "libpager/base/format.h"
#include "libpager/model/open.h"

namespace libpager {

inline std::string Row(std::string_view name, std::string_view value) {
  return Format("{:<10}{}\n", name, value);
}

inline void PrintText(const std::string& text) { std::fputs(text.c_str(), stdout); }

inline Model DescribeAndWarn(const std::string& path) {
  Model model = DescribeModel(path);
  for (const std::string& warning : model.manifest.warnings()) {
    std::fputs(Format("pagerctl: warning: {}\n", Printable(warning)).c_str(), stderr);
  }
  return model;
}

}  // namespace libpager
