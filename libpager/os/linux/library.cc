#include "libpager/os/library.h"

#include <dlfcn.h>
#include <link.h>

#include "libpager/base/error.h"
#include "libpager/os/preload_services.h"

namespace libpager {

Library::Library(const std::vector<std::string>& paths) {
  std::string reason;
  for (const std::string& path : paths) {
    handle_ = dlopen((path_ = path).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    // A library that is there and cannot load says more than one that is missing.
    const std::string error = dlerror();
    if (reason.empty() || !error.starts_with(path + ": cannot open")) reason = error;
  }
  Fail(PAGER_ERROR_NO_DEVICE, "no driver ({})", reason);
}

bool Library::IsLoaded(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

const PreloadServices* FindPreloadServices() {
  const void* services = dlsym(RTLD_DEFAULT, kPreloadServicesName);
  if (services == nullptr) dlerror();  // The program must not find our failure there.
  return static_cast<const PreloadServices*>(services);
}

void* Library::Find(const char* symbol) const {
  const PreloadServices* shim = FindPreloadServices();
  void* address = shim != nullptr ? shim->find(handle_, symbol) : dlsym(handle_, symbol);
  if (address == nullptr) dlerror();
  return address;
}

std::string Library::FilePath() const {
  const link_map* loaded = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0 ? loaded->l_name
                                                                            : path_;
}

}  // namespace libpager
