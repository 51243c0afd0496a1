#include "libpager/os/drivers.h"

#include <algorithm>

namespace libpager {

bool DriverLibrary::IsLoaded() const { return std::ranges::any_of(names, Library::IsLoaded); }

Library DriverLibrary::Load() const {
  if (const auto loaded = std::ranges::find_if(names, Library::IsLoaded); loaded != names.end())
    return Library(loaded->c_str());
  std::vector<std::string> paths = names;
  for (const std::string& folder : folders) {
    for (const std::string& name : names) paths.push_back(folder + name);
  }
  return Library(paths);
}

}  // namespace libpager
