#include "tests/hip/system.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace libpager::hip {
namespace {

using Lookup = void* (*)(void*, const char*);

Lookup RealLookup() {
  // Before glibc 2.34 it was in libdl, under the first version of each architecture.
  for (const char* file : {"libc.so.6", "libdl.so.2"}) {
    void* library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) continue;
    for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
      if (void* found = dlvsym(library, "dlsym", version)) return reinterpret_cast<Lookup>(found);
    }
  }
  return dlsym;
}

void* FindUnhooked(void* library, const char* name) {
  static const Lookup lookup = RealLookup();
  return lookup(library, name);
}

// Stands in for the folder in sysfs of an APU whose memory is all set aside in the firmware. Its
// path is given as the PCI address, and so replaces that of the real folder.
class SysfsFolder {
 public:
  SysfsFolder() {
    if (mkdtemp(path_.data()) == nullptr) std::abort();
  }
  ~SysfsFolder() { std::filesystem::remove_all(path_); }

  const std::string& Describe(uint64_t bytes) const {
    std::ofstream(path_ + "/mem_info_vram_total") << bytes << '\n';
    return path_;
  }

 private:
  std::string path_ = "/tmp/pager-apu-XXXXXX";  // As short as an address must be.
};

}  // namespace

void* FindInCuda(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr ? FindUnhooked(library, name) : nullptr;
}

void* FindHere(const char* name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&RealLookup), &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  void* function = FindUnhooked(library, name);
  dlclose(library);
  return function;
}

std::string SetAside(const std::string& /*pci_address*/, uint64_t bytes) {
  static const SysfsFolder folder;
  return folder.Describe(bytes);
}

}  // namespace libpager::hip
