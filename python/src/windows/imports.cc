#include "python/src/imports.h"

#include <windows.h>

#include <atomic>
#include <filesystem>
#include <span>
#include <string_view>

namespace libpager::python {
namespace {

// A module's handle is the address of its image, from which its tables count.
template <typename Item>
Item* At(void* module, ULONGLONG offset) {
  return reinterpret_cast<Item*>(static_cast<char*>(module) + offset);
}

// One for each DLL that the module imports from.
std::span<const IMAGE_IMPORT_DESCRIPTOR> ImportsOf(void* module) {
  const auto* headers = At<IMAGE_NT_HEADERS>(module, At<IMAGE_DOS_HEADER>(module, 0)->e_lfanew);
  const DWORD table =
      headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  const auto* first = At<IMAGE_IMPORT_DESCRIPTOR>(module, table);
  size_t count = 0;
  while (table != 0 && first[count].Name != 0) ++count;
  return {first, count};
}

void* Exported(void* module, const char* name) {
  if (module == nullptr) return nullptr;
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(module), name));
}

// The table may share its page with code that another thread is running.
bool Overwrite(void*& slot, void* value) {
  constexpr DWORD kRuns =
      PAGE_EXECUTE | PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
  MEMORY_BASIC_INFORMATION page{};
  void* const place = static_cast<void*>(&slot);
  if (VirtualQuery(place, &page, sizeof page) == 0) return false;
  const DWORD writable = (page.Protect & kRuns) != 0 ? PAGE_EXECUTE_READWRITE : PAGE_READWRITE;
  DWORD before = 0;
  if (!VirtualProtect(place, sizeof slot, writable, &before)) return false;
  std::atomic_ref(slot).store(value);
  VirtualProtect(place, sizeof slot, before, &before);
  return true;
}

}  // namespace

LoadedLibrary::LoadedLibrary(const char* path) {
  std::filesystem::path wide(reinterpret_cast<const char8_t*>(path));
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, wide.make_preferred().c_str(), &module);
  handle_ = module;
}

// It need not import the name itself, so the DLLs that it imports from are asked.
void* LoadedLibrary::Find(const char* name) const {
  if (void* own = Exported(handle_, name)) return own;
  for (const IMAGE_IMPORT_DESCRIPTOR& from : ImportsOf(handle_)) {
    if (void* found = Exported(GetModuleHandleA(At<char>(handle_, from.Name)), name)) return found;
  }
  return nullptr;
}

bool LoadedLibrary::Redirect(const char* name, void* replacement) const {
  bool found = false;
  for (const IMAGE_IMPORT_DESCRIPTOR& from : ImportsOf(handle_)) {
    if (from.OriginalFirstThunk == 0) continue;  // The loader has written over its names.
    const auto* names = At<IMAGE_THUNK_DATA>(handle_, from.OriginalFirstThunk);
    void** slots = At<void*>(handle_, from.FirstThunk);
    for (size_t i = 0; names[i].u1.AddressOfData != 0; ++i) {
      if (IMAGE_SNAP_BY_ORDINAL(names[i].u1.Ordinal)) continue;
      const auto* entry = At<IMAGE_IMPORT_BY_NAME>(handle_, names[i].u1.AddressOfData);
      if (std::string_view(entry->Name) == name) found |= Overwrite(slots[i], replacement);
    }
  }
  return found;
}

}  // namespace libpager::python
