// The executable and the libraries, as the loader has laid them out in memory.
#pragma once

#include <absl/functional/function_ref.h>
#include <link.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace libpager::preload {

// Valid while the object is loaded.
class LoadedObject {
 public:
  struct Import {
    const char* name;
    void* const* slot;  // Where the loader puts its address.
  };

  explicit LoadedObject(const dl_phdr_info& info);

  // For messages.
  std::string_view file() const {
    return path_.empty() ? "the program" : path_.substr(path_.rfind('/') + 1);
  }
  const void* dynamic_section() const { return dynamic_; }

  std::vector<Import> Imports() const;
  bool Holds(const void* address) const;
  // It is also true for a name that it imports, or that ends a longer one.
  bool MayDefine(std::string_view symbol) const;
  // Among its constants.
  bool HasText(std::string_view text) const;

 private:
  uintptr_t ValueOf(int64_t tag) const;
  template <typename Type>
  const Type* TableAt(int64_t tag) const;

  std::string_view path_;
  uintptr_t base_;
  std::span<const ElfW(Phdr)> segments_;
  const ElfW(Dyn) * dynamic_ = nullptr;
};

// Asks about each until one matches. Nothing is loaded or unloaded meanwhile.
bool AnyLoadedObject(absl::FunctionRef<bool(const dl_phdr_info&)> matches);

}  // namespace libpager::preload
