#pragma once

#include <string>
#include <vector>

namespace libpager {

// A shared library, which stays loaded for good: drivers do not survive being unloaded. What throws
// here throws PAGER_ERROR_NO_DEVICE.
class Library {
 public:
  // Loads the first that it can. A bare name is looked for in the system's folders.
  explicit Library(const std::vector<std::string>& paths);
  explicit Library(const char* path) : Library(std::vector<std::string>{path}) {}

  static bool IsLoaded(const std::string& name);

  // Where the system found it.
  std::string FilePath() const;

  // Null if it is missing.
  void* Find(const char* symbol) const;
  void* Require(const char* symbol) const;

 private:
  std::string path_;
  void* handle_ = nullptr;
};

}  // namespace libpager
