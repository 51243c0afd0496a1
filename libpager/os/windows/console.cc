#include "libpager/os/console.h"

#include <io.h>

#include "libpager/os/windows/win32.h"
// It needs windows.h first.
#include <shellapi.h>

namespace libpager {
namespace {

HANDLE ConsoleOf(std::FILE* stream) {
  const int number = _fileno(stream);
  return number < 0 ? INVALID_HANDLE_VALUE : reinterpret_cast<HANDLE>(_get_osfhandle(number));
}

// The console outlives the program, and so gets its settings back.
struct ConsoleSettings {
  UINT code_page = 0;
  std::vector<std::pair<HANDLE, DWORD>> modes;  // Latest first: both streams may be one console.
};
ConsoleSettings found;

void RestoreConsole() {
  for (const auto& [console, mode] : found.modes) SetConsoleMode(console, mode);
  SetConsoleOutputCP(found.code_page);
}

BOOL WINAPI RestoreAtInterrupt(DWORD /*event*/) {
  RestoreConsole();
  return FALSE;
}

}  // namespace

// main() gets them in the legacy code page, which lacks most characters.
std::vector<std::string> Arguments(int /*count*/, char** /*arguments*/) {
  // In "C:\My Models\" the backslash is no escape, since no path or option of ours holds a quote.
  std::wstring line = GetCommandLineW();
  for (size_t at = 0; (at = line.find(L"\\\"", at + 1)) != std::wstring::npos;) {
    if (line[at - 1] != L'\\') line.insert(at++, 1, L'\\');
  }
  int count = 0;
  wchar_t** wide = CommandLineToArgvW(line.c_str(), &count);
  if (wide == nullptr) FailTo("read the command line");
  std::vector<std::string> arguments(count);
  for (int next = 0; next < count; ++next) arguments[next] = win32::Narrow(wide[next]);
  LocalFree(static_cast<void*>(wide));
  return arguments;
}

std::shared_ptr<void> PrepareTerminal() {
  found = {GetConsoleOutputCP()};
  for (HANDLE console : {ConsoleOf(stdout), ConsoleOf(stderr)}) {
    DWORD mode = 0;
    if (!GetConsoleMode(console, &mode)) continue;
    found.modes.emplace(found.modes.begin(), console, mode);
    SetConsoleMode(console, mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  if (found.modes.empty()) return nullptr;
  SetConsoleOutputCP(CP_UTF8);
  SetConsoleCtrlHandler(RestoreAtInterrupt, TRUE);
  return {&found, [](void* /*settings*/) {
            std::fflush(stdout);
            SetConsoleCtrlHandler(RestoreAtInterrupt, FALSE);
            RestoreConsole();
          }};
}

bool IsTerminal(std::FILE* stream) {
  DWORD mode = 0;
  return GetConsoleMode(ConsoleOf(stream), &mode) &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

}  // namespace libpager
