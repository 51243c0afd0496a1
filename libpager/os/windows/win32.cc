#include "libpager/os/windows/win32.h"

namespace libpager {
namespace win32 {

std::wstring Wide(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  const auto size = static_cast<int>(text.size());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size.
  if (size > 0) wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string Narrow(std::wstring_view text) {
  constexpr size_t kMostBytesOfUnit = 3;
  std::string narrow(kMostBytesOfUnit * text.size(), '\0');
  if (text.empty()) return narrow;
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                    narrow.data(), static_cast<int>(narrow.size()), nullptr,
                                    nullptr));
  return narrow;
}

// The prefix turns off all parsing, so slashes and dots are resolved first.
std::wstring LongPath(const std::string& path) {
  std::wstring given = Wide(path);
  if (given.starts_with(LR"(\\?\)")) return given;
  std::wstring full = TextFrom([&](wchar_t* out, DWORD size) {
    return GetFullPathNameW(given.c_str(), size, out, nullptr);
  });
  if (full.empty() || full.starts_with(LR"(\\.\)") || full.starts_with(LR"(\\?\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

Descriptor Open(const std::string& path, DWORD access, DWORD disposition, DWORD flags) {
  return Own(
      CreateFileW(LongPath(path).c_str(), access, kShareAll, nullptr, disposition, flags, nullptr));
}

bool WasMissing() {
  const DWORD error = GetLastError();
  return error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND ||
         error == ERROR_INVALID_NAME;
}

}  // namespace win32

Descriptor::~Descriptor() {
  if (number_ >= 0) CloseHandle(win32::HandleOf(*this));
}

std::string LastSystemError() {
  const DWORD error = GetLastError();
  std::wstring text(512, L'\0');
  constexpr DWORD kOneLine =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  text.resize(FormatMessageW(kOneLine, nullptr, error, 0, text.data(),
                             static_cast<DWORD>(text.size()), nullptr));
  text.erase(text.find_last_not_of(L". ") + 1);
  // The number, since the text is in the user's language.
  return win32::Narrow(text) + (text.empty() ? "" : " ") + "(error " + std::to_string(error) + ")";
}

}  // namespace libpager
