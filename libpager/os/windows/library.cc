#include "libpager/os/library.h"

#include "libpager/base/error.h"
#include "libpager/os/path.h"
#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

// Never in the working folder, the program's or those of PATH, where a download may have put one.
// The user's folders are those that the program has named, as by Python's os.add_dll_directory.
HMODULE LoadSafely(const std::string& path) {
  const std::wstring wide = ToPath(path).make_preferred().wstring();
  HMODULE module = nullptr;
  if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, wide.c_str(), &module)) return module;
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // Or a broken one would open a dialog.
  module = LoadLibraryExW(wide.c_str(), nullptr,
                          LOAD_LIBRARY_SEARCH_SYSTEM32 | LOAD_LIBRARY_SEARCH_USER_DIRS |
                              (IsAbsolute(path) ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
  const DWORD error = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  SetLastError(error);
  return module;
}

}  // namespace

Library::Library(const std::vector<std::string>& paths) {
  std::string reason;
  for (const std::string& path : paths) {
    handle_ = LoadSafely(path_ = path);
    if (handle_ != nullptr) return;
    // A library that is there and cannot load says more than one that is missing.
    if (reason.empty() || GetLastError() != ERROR_MOD_NOT_FOUND) {
      const std::string cause = LastSystemError();
      reason = Format("{}: {}", Printable(path), cause);
    }
  }
  Fail(PAGER_ERROR_NO_DEVICE, "no driver ({})", reason);
}

bool Library::IsLoaded(const std::string& name) {
  return GetModuleHandleW(win32::Wide(name).c_str()) != nullptr;
}

std::string Library::FilePath() const {
  return win32::Narrow(win32::TextFrom([this](wchar_t* out, DWORD size) {
    return GetModuleFileNameW(static_cast<HMODULE>(handle_), out, size);
  }));
}

void* Library::Find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

}  // namespace libpager
