#include "libpager/os/path.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

Descriptor OpenToExamine(const std::string& path, DWORD flags = 0) {
  return win32::Open(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | flags);
}

// As a user would type it.
std::string WithoutPrefix(std::wstring_view path) {
  constexpr std::wstring_view kShare = LR"(\\?\UNC\)";
  constexpr std::wstring_view kPrefix = LR"(\\?\)";
  if (path.starts_with(kShare)) return R"(\\)" + win32::Narrow(path.substr(kShare.size()));
  const bool is_on_drive = path.starts_with(kPrefix) && path.substr(kPrefix.size()).find(L':') == 1;
  return win32::Narrow(path.substr(is_on_drive ? kPrefix.size() : 0));
}

}  // namespace

bool IsAbsolute(std::string_view path) {
  const auto has_slash = [&](size_t at) { return path.find_first_of(R"(\/)", at) == at; };
  return (has_slash(0) && has_slash(1)) || (path.find(':') == 1 && has_slash(2));
}

PathStatus StatusOf(const std::string& path) {
  using enum PathStatus::Kind;
  // These are not opened, since a pipe would take that for its client.
  const std::wstring full = win32::LongPath(path);
  if (full.starts_with(LR"(\\.\)") && full.find(LR"(:\)") == full.npos) {
    const bool is_stream = _wcsnicmp(full.c_str(), LR"(\\.\pipe\)", 9) == 0 ||
                           _wcsicmp(full.c_str(), LR"(\\.\nul)") == 0 ||
                           _wcsicmp(full.c_str(), LR"(\\.\con)") == 0;
    return {is_stream ? kStream : kDisk};
  }
  const Descriptor file = OpenToExamine(path);
  if (!file) return {win32::WasMissing() ? kMissing : kOutOfReach};
  FILE_STANDARD_INFO facts{};
  if (!GetFileInformationByHandleEx(win32::HandleOf(file), FileStandardInfo, &facts, sizeof facts))
    return {kOutOfReach};
  if (facts.Directory) return {kFolder};
  return {kFile, static_cast<Bytes>(facts.EndOfFile.QuadPart)};
}

std::optional<std::string> RealPath(const std::string& path) {
  std::string full = WithoutPrefix(win32::LongPath(path));
  if (full.empty()) return {};
  if (const Descriptor file = OpenToExamine(path)) {
    const std::wstring real = win32::TextFrom([&](wchar_t* out, DWORD size) {
      return GetFinalPathNameByHandleW(win32::HandleOf(file), out, size, FILE_NAME_NORMALIZED);
    });
    return real.empty() ? full : WithoutPrefix(real);  // Some RAM disks do not say.
  }
  if (!win32::WasMissing()) return {};
  const std::string folder = FolderOf(full);
  if (folder.size() >= full.size() || !IsAbsolute(folder)) return full;
  return JoinPath(RealPath(folder).value_or(folder), BaseName(full));
}

// Windows resolves a chain of links as a whole, so one that leads nowhere stands for itself.
std::optional<std::string> LinkTarget(const std::string& path) {
  const Descriptor link = OpenToExamine(path, FILE_FLAG_OPEN_REPARSE_POINT);
  FILE_ATTRIBUTE_TAG_INFO tag{};
  const bool is_link =
      link &&
      GetFileInformationByHandleEx(win32::HandleOf(link), FileAttributeTagInfo, &tag, sizeof tag) &&
      (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
      tag.ReparseTag == IO_REPARSE_TAG_SYMLINK;
  return is_link ? RealPath(path) : std::nullopt;
}

std::vector<std::string> NamesIn(const std::string& folder) {
  std::wstring pattern = win32::LongPath(folder.empty() ? "." : folder);
  pattern += pattern.ends_with(L'\\') ? L"*" : L"\\*";
  WIN32_FIND_DATAW entry{};
  HANDLE search = FindFirstFileW(pattern.c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) {
    if (GetLastError() == ERROR_FILE_NOT_FOUND) return {};  // An empty drive has no "." either.
    FailTo("list", folder);
  }
  const absl::Cleanup close = [search] { FindClose(search); };
  std::vector<std::string> names;
  do {
    std::string name = win32::Narrow(entry.cFileName);
    if (name != "." && name != "..") names.push_back(std::move(name));
  } while (FindNextFileW(search, &entry));
  if (GetLastError() != ERROR_NO_MORE_FILES) FailTo("list", folder);
  return names;
}

void MakeFolders(const std::string& path) {
  if (IsFolder(path)) return;
  if (const std::string above = FolderOf(path); !above.empty() && above.size() < path.size())
    MakeFolders(above);
  if (CreateDirectoryW(win32::LongPath(path).c_str(), nullptr)) return;
  const DWORD error = GetLastError();
  if (IsFolder(path)) return;  // Another program was quicker.
  SetLastError(error);
  FailTo("make", path);
}

void RemoveFile(const std::string& path) {
  if (!DeleteFileW(win32::LongPath(path).c_str()) && !win32::WasMissing()) FailTo("remove", path);
}

std::filesystem::path ToPath(std::string_view text) { return win32::Wide(text); }
std::string ToText(const std::filesystem::path& path) { return win32::Narrow(path.native()); }

}  // namespace libpager
