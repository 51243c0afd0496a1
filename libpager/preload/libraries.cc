#include "libpager/preload/libraries.h"

#include <dlfcn.h>

#include <atomic>
#include <climits>
#include <string_view>

#include "libpager/preload/loaded_object.h"

namespace libpager::preload {
namespace {

// By vendor.
constexpr std::array<std::string_view, 3> kLibraryNames{"libcuda", "libamdhip64", "libnvidia-ml"};

// The handle is never closed, so what we found in the library stays valid.
void* LibraryOf(Vendor vendor) {
  static constinit std::array<std::atomic<void*>, kLibraryNames.size()> handles{};
  std::atomic<void*>& handle = handles[static_cast<size_t>(vendor)];
  if (handle != nullptr) return handle;
  std::array<char, PATH_MAX> path{};
  const bool is_loaded = AnyLoadedObject([&](const dl_phdr_info& object) {
    const std::string_view name = object.dlpi_name;
    return IsLibraryOf(vendor, name) && name.copy(path.data(), path.size() - 1) > 0;
  });
  if (!is_loaded) return nullptr;
  return handle = dlopen(path.data(), RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace

std::string_view LibraryNameOf(Vendor vendor) { return kLibraryNames[static_cast<size_t>(vendor)]; }

// A wheel may put a hash between the name and ".so".
bool IsLibraryOf(Vendor vendor, std::string_view path) {
  const std::string_view name = LibraryNameOf(vendor);
  const std::string_view file = path.substr(path.rfind('/') + 1);
  return file.starts_with(name) && file.find_first_of(".-", name.size()) == name.size();
}

PAGER_BEFORE_START_UP bool IsNamedLike(const char* symbol, const char* prefix) {
  while (*prefix != '\0' && *symbol == *prefix) ++symbol, ++prefix;
  return *prefix == '\0' && *symbol >= 'A' && *symbol <= 'Z';
}

PAGER_BEFORE_START_UP bool IsNamedLikeDriverCall(const char* symbol) {
  return IsNamedLike(symbol, "cu") || IsNamedLike(symbol, "hip") || IsNamedLike(symbol, "_Z24hip");
}

PAGER_BEFORE_START_UP Dlsym RealDlsym() {
  static constinit void* known = nullptr;
  void* real = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (real != nullptr) return reinterpret_cast<Dlsym>(real);
  real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  __atomic_store_n(&known, real, __ATOMIC_RELAXED);
  return reinterpret_cast<Dlsym>(real);
}

void* FindInLibrary(Vendor vendor, const char* symbol) {
  void* library = LibraryOf(vendor);
  if (library == nullptr) return nullptr;
  void* function = RealDlsym()(library, symbol);
  if (function == nullptr) dlerror();  // The program must not find our failure there.
  return function;
}

}  // namespace libpager::preload
