#include "libpager/preload/loaded_object.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace libpager::preload {

LoadedObject::LoadedObject(const dl_phdr_info& info)
    : path_(info.dlpi_name), base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {
  for (const auto& segment : segments_) {
    if (segment.p_type == PT_DYNAMIC)
      dynamic_ = reinterpret_cast<const ElfW(Dyn)*>(base_ + segment.p_vaddr);
  }
}

uintptr_t LoadedObject::ValueOf(int64_t tag) const {
  for (const auto* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The loader turns offsets into addresses, unless the section is read-only.
template <typename Type>
const Type* LoadedObject::TableAt(int64_t tag) const {
  const uintptr_t value = ValueOf(tag);
  return reinterpret_cast<const Type*>(value != 0 && value < base_ ? base_ + value : value);
}

std::vector<LoadedObject::Import> LoadedObject::Imports() const {
  using Relocation = ElfW(Rela);
  const auto* const symbols = TableAt<ElfW(Sym)>(DT_SYMTAB);
  const auto* const names = TableAt<char>(DT_STRTAB);
  std::vector<Import> imports;
  const auto read = [&](int64_t table, int64_t size, size_t skipped) {
    const std::span relocations(TableAt<Relocation>(table), ValueOf(size) / sizeof(Relocation));
    for (const Relocation& relocation : relocations.subspan(skipped)) {
      const auto& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx != SHN_UNDEF || symbol.st_name == 0) continue;
      imports.push_back(
          {names + symbol.st_name, reinterpret_cast<void* const*>(base_ + relocation.r_offset)});
    }
  };
  read(DT_JMPREL, DT_PLTRELSZ, 0);
  read(DT_RELA, DT_RELASZ, ValueOf(DT_RELACOUNT));  // The first ones, and most, name no symbol.
  return imports;
}

bool LoadedObject::Holds(const void* address) const {
  return std::ranges::any_of(segments_, [&](const auto& segment) {
    return segment.p_type == PT_LOAD &&
           reinterpret_cast<uintptr_t>(address) - base_ - segment.p_vaddr < segment.p_memsz;
  });
}

bool LoadedObject::MayDefine(std::string_view symbol) const {
  const std::string_view names(TableAt<char>(DT_STRTAB), ValueOf(DT_STRSZ));
  return names.find(std::string(symbol) + '\0') != std::string_view::npos;
}

bool LoadedObject::HasText(std::string_view text) const {
  return std::ranges::any_of(segments_, [&](const auto& segment) {
    return segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R &&
           memmem(reinterpret_cast<const void*>(base_ + segment.p_vaddr), segment.p_filesz,
                  text.data(), text.size()) != nullptr;
  });
}

// The loader holds the lock of its list during each callback, and that lock is recursive.
bool AnyLoadedObject(absl::FunctionRef<bool(const dl_phdr_info&)> matches) {
  const auto ask = [](dl_phdr_info* object, size_t /*size*/, void* argument) {
    return (*static_cast<decltype(matches)*>(argument))(*object) ? 1 : 0;
  };
  return dl_iterate_phdr(ask, &matches) != 0;
}

}  // namespace libpager::preload
