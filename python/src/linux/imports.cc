#include "python/src/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

namespace libpager::python {
namespace {

uintptr_t DynamicValue(const link_map& library, int64_t tag) {
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The loader has made most of these absolute.
template <typename Item>
const Item* DynamicTable(const link_map& library, int64_t tag) {
  const uintptr_t value = DynamicValue(library, tag);
  return reinterpret_cast<const Item*>(value < library.l_addr ? library.l_addr + value : value);
}

// The page stays writable: whether the loader had sealed it, it may share it with data.
bool Overwrite(uintptr_t slot, void* value) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  if (mprotect(reinterpret_cast<void*>(slot / page * page), page, PROT_READ | PROT_WRITE) != 0) {
    return false;
  }
  std::atomic_ref(*reinterpret_cast<void**>(slot)).store(value);
  return true;
}

}  // namespace

LoadedLibrary::LoadedLibrary(const char* path) : handle_(dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) {}

// What is preloaded comes first, as it does for the library itself.
void* LoadedLibrary::Find(const char* name) const {
  void* global = dlsym(RTLD_DEFAULT, name);
  return global != nullptr ? global : dlsym(handle_, name);
}

bool LoadedLibrary::Redirect(const char* name, void* replacement) const {
  link_map* library = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) return false;
  const auto* symbols = DynamicTable<ElfW(Sym)>(*library, DT_SYMTAB);
  const auto* names = DynamicTable<char>(*library, DT_STRTAB);
  bool found = false;
  for (const auto& [table, size] : std::array{std::array{DT_JMPREL, DT_PLTRELSZ},  //
                                              std::array{DT_RELA, DT_RELASZ}}) {
    const std::span relocations(DynamicTable<ElfW(Rela)>(*library, table),
                                DynamicValue(*library, size) / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      if (std::string_view(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name) == name) {
        found |= Overwrite(library->l_addr + relocation.r_offset, replacement);
      }
    }
  }
  return found;
}

}  // namespace libpager::python
