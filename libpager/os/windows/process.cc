#include "libpager/os/process.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cwchar>

#include "libpager/base/format.h"
#include "libpager/base/text.h"
#include "libpager/os/path.h"
#include "libpager/os/windows/win32.h"

namespace libpager {

// A mask covers 64 cores, and one that leaves none of them out is no limit.
unsigned UsableCores() {
  DWORD_PTR ours = 0;
  DWORD_PTR all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &ours, &all) && ours != all)
    return static_cast<unsigned>(std::popcount(ours));
  return std::max<unsigned>(1, GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

void SleepFor(Seconds time) {
  if (time <= Seconds(0)) return;
  constexpr DWORD kHighResolution = 2;  // Of Windows 10 1803, which older headers lack.
  const Descriptor timer =
      win32::Own(CreateWaitableTimerExW(nullptr, nullptr, kHighResolution, TIMER_ALL_ACCESS));
  LARGE_INTEGER due{};
  due.QuadPart = -static_cast<LONGLONG>(std::ceil(time.count() * 1e7));  // From now, in 100 ns.
  if (timer && SetWaitableTimer(win32::HandleOf(timer), &due, 0, nullptr, nullptr, FALSE)) {
    WaitForSingleObject(win32::HandleOf(timer), INFINITE);
  } else {
    Sleep(static_cast<DWORD>(std::ceil(time.count() * 1e3)));
  }
}

uint32_t ForkGeneration() { return 0; }

std::string NameOfProcess(const std::string& /*setting*/) {
  FILETIME start{};
  FILETIME other{};
  GetProcessTimes(GetCurrentProcess(), &start, &other, &other, &other);
  return Format("{}-{:x}{:08x}", GetCurrentProcessId(), start.dwHighDateTime, start.dwLowDateTime);
}

std::optional<std::string> ReadVariable(const char* name) {
  const std::wstring wide = win32::Wide(name);
  const std::wstring typed = win32::TextFrom(
      [&](wchar_t* out, DWORD size) { return GetEnvironmentVariableW(wide.c_str(), out, size); });
  const std::string text(Unquoted(win32::Narrow(typed)));
  return text.empty() ? std::nullopt : std::optional(text);
}

std::vector<std::string> VariableNames() {
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(GetEnvironmentStringsW(),
                                                                           FreeEnvironmentStringsW);
  std::vector<std::string> names;
  for (const wchar_t* entry = block.get(); entry != nullptr && *entry != 0;
       entry += std::wcslen(entry) + 1)
    names.push_back(win32::Narrow({entry, std::wcscspn(entry, L"=")}));
  return names;
}

std::optional<std::string> UsualCacheFolder() {
  std::optional<std::string> folder = ReadVariable("LOCALAPPDATA");
  return folder && IsAbsolute(*folder) ? folder : std::nullopt;
}

std::string UsualScratchFolder() {
  return win32::Narrow(
      win32::TextFrom([](wchar_t* out, DWORD size) { return GetTempPathW(size, out); }));
}

uint32_t CurrentProcess() { return GetCurrentProcessId(); }

std::string ProgramName() {
  const std::wstring path = win32::TextFrom(
      [](wchar_t* out, DWORD size) { return GetModuleFileNameW(nullptr, out, size); });
  return ToText(std::filesystem::path(path).stem());
}

std::optional<uint64_t> LockedMemoryLimit() { return {}; }

}  // namespace libpager
