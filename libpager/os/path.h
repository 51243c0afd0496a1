// Paths are UTF-8 text on every system. Windows' own limit on their length does not apply.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libpager/base/units.h"

namespace libpager {

// These look at the text alone.
std::string JoinPath(const std::string& folder, std::string_view name);
std::string FolderOf(const std::string& path);  // Empty for the working folder.
std::string BaseName(const std::string& path);
bool IsAbsolute(std::string_view path);
// Whether `relative`, which a file supplied, names something under that file's folder.
bool StaysInside(std::string_view relative);

// Of what a path leads to, through any links.
struct PathStatus {
  enum class Kind { kMissing, kOutOfReach, kFile, kFolder, kStream, kDisk };

  Kind kind;
  Bytes size = 0;  // Of a file.
};
PathStatus StatusOf(const std::string& path);
bool Exists(const std::string& path);
bool IsFolder(const std::string& path);

// Absolute, and with no links as far as it exists. Nothing if that cannot be found out.
std::optional<std::string> RealPath(const std::string& path);
// Where it leads, if it is a link.
std::optional<std::string> LinkTarget(const std::string& path);

// These throw PAGER_ERROR_IO.
std::vector<std::string> NamesIn(const std::string& folder);  // In no order.
void MakeFolders(const std::string& path);
void RemoveFile(const std::string& path);  // One that is missing is no error.

// The standard library would take text to be in Windows' legacy code page.
std::filesystem::path ToPath(std::string_view text);
std::string ToText(const std::filesystem::path& path);

}  // namespace libpager
