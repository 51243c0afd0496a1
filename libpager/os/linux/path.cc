#include "libpager/os/path.h"

#include "libpager/base/error.h"

namespace libpager {
namespace {

namespace fs = std::filesystem;

void Require(const std::error_code& error, const char* action, const std::string& path) {
  if (error) Fail(PAGER_ERROR_IO, "cannot {} {}: {}", action, Printable(path), error.message());
}

}  // namespace

bool IsAbsolute(std::string_view path) { return path.starts_with('/'); }

PathStatus StatusOf(const std::string& path) {
  using enum PathStatus::Kind;
  std::error_code error;
  switch (fs::status(path, error).type()) {
    case fs::file_type::not_found:
      return {kMissing};
    case fs::file_type::none:
    case fs::file_type::unknown:
      return {kOutOfReach};
    case fs::file_type::regular:
      return {kFile, fs::file_size(path, error)};
    case fs::file_type::directory:
      return {kFolder};
    case fs::file_type::block:
      return {kDisk};
    default:
      return {kStream};
  }
}

std::optional<std::string> RealPath(const std::string& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  const fs::path real = error ? absolute : fs::weakly_canonical(absolute, error);
  return error ? std::nullopt : std::optional(real.native());
}

std::optional<std::string> LinkTarget(const std::string& path) {
  std::error_code error;
  const fs::path target = fs::read_symlink(path, error);
  if (error) return std::nullopt;
  return JoinPath(FolderOf(path), target.native());
}

std::vector<std::string> NamesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  Require(error, "list", folder);
  return names;
}

void MakeFolders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  Require(error, "make", path);
}

void RemoveFile(const std::string& path) {
  std::error_code error;
  fs::remove(path, error);
  Require(error, "remove", path);
}

fs::path ToPath(std::string_view text) { return text; }
std::string ToText(const fs::path& path) { return path.native(); }

}  // namespace libpager
