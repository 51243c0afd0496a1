#include "libpager/os/path.h"

#include <algorithm>

namespace libpager {

std::string JoinPath(const std::string& folder, std::string_view name) {
  return ToText(ToPath(folder) / ToPath(name));
}
std::string FolderOf(const std::string& path) { return ToText(ToPath(path).parent_path()); }
std::string BaseName(const std::string& path) { return ToText(ToPath(path).filename()); }

bool StaysInside(std::string_view relative) {
  const std::filesystem::path path = ToPath(relative);
  return !path.empty() && !path.has_root_path() && relative.find('\0') == relative.npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

bool Exists(const std::string& path) {
  const PathStatus::Kind kind = StatusOf(path).kind;
  return kind != PathStatus::Kind::kMissing && kind != PathStatus::Kind::kOutOfReach;
}

bool IsFolder(const std::string& path) { return StatusOf(path).kind == PathStatus::Kind::kFolder; }

}  // namespace libpager
