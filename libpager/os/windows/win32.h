// Win32, and the conversions that every call to it needs.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#undef Yield

#include <string>
#include <string_view>

#include "libpager/os/descriptor.h"

namespace libpager::win32 {

inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

inline HANDLE HandleOf(const Descriptor& descriptor) { return LongToHandle(descriptor.get()); }
// Calls tell of failure by either of two values.
inline Descriptor Own(HANDLE handle) {
  return handle == nullptr ? Descriptor() : Descriptor(HandleToLong(handle));
}

// What is not valid becomes U+FFFD.
std::wstring Wide(std::string_view text);
std::string Narrow(std::wstring_view text);

// Absolute, and in the form that has no limit on its length.
std::wstring LongPath(const std::string& path);

// Links are followed. Others may do anything to it meanwhile.
Descriptor Open(const std::string& path, DWORD access, DWORD disposition, DWORD flags);

// Whether the last call failed because its path leads nowhere.
bool WasMissing();

// For calls that fill a buffer and return the length, or else the size that they need. Empty if
// the call fails.
template <typename Call>
std::wstring TextFrom(Call call) {
  std::wstring text(MAX_PATH, L'\0');
  for (;;) {
    const DWORD length = call(text.data(), static_cast<DWORD>(text.size()));
    const bool fits = length < text.size();
    text.resize(fits ? length : length + 1);
    if (fits) return text;
  }
}

}  // namespace libpager::win32
