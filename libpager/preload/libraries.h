// Finds the vendors' own functions, around the shim's hooks.
#pragma once

#include <string_view>

#include "libpager/preload/call.h"

namespace libpager::preload {

// Sanitizers and malloc's replacements call dlsym before they themselves work. What runs then may
// call nothing that they intercept, not even strcmp.
#if __has_attribute(disable_sanitizer_instrumentation)
#define PAGER_BEFORE_START_UP \
  __attribute__((no_sanitize("address", "undefined"), disable_sanitizer_instrumentation))
#else
#define PAGER_BEFORE_START_UP __attribute__((no_sanitize("address", "thread", "undefined")))
#endif

// The C library's dlsym.
using Dlsym = void* (*)(void*, const char*);
Dlsym RealDlsym();

// Such as "libcuda".
std::string_view LibraryNameOf(Vendor vendor);
bool IsLibraryOf(Vendor vendor, std::string_view path);

// These may be called before start-up.
bool IsNamedLike(const char* symbol, const char* prefix);
bool IsNamedLikeDriverCall(const char* symbol);

// Null if the process has not loaded that vendor's library, or the library lacks the symbol.
void* FindInLibrary(Vendor vendor, const char* symbol);

// The same, as a pointer to whatever function it initializes.
struct VendorFunction {
  template <typename Signature>
  operator Signature*() const {
    return reinterpret_cast<Signature*>(FindInLibrary(vendor, symbol));
  }

  Vendor vendor;
  const char* symbol;
};

}  // namespace libpager::preload
