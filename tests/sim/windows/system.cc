#include "tests/sim/system.h"

#include <windows.h>

#include <cstdlib>
#include <cstring>

namespace libpager::sim {

std::byte* ReservePages(uint64_t size) {
  return static_cast<std::byte*>(VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS));
}

bool CommitPages(std::byte* bytes, uint64_t size) {
  return VirtualAlloc(bytes, size, MEM_COMMIT, PAGE_READWRITE) != nullptr;
}

void FreePages(std::byte* bytes, uint64_t /*size*/) { VirtualFree(bytes, 0, MEM_RELEASE); }

bool IsAccessible(void* bytes, uint64_t size, bool to_write) {
  const DWORD enough = PAGE_READWRITE | PAGE_WRITECOPY | (to_write ? 0 : PAGE_READONLY);
  const auto* const end = static_cast<const std::byte*>(bytes) + size;
  for (const auto* next = end - size; next < end;) {
    MEMORY_BASIC_INFORMATION region{};
    if (VirtualQuery(next, &region, sizeof(region)) == 0) return false;
    if (region.State != MEM_COMMIT || (region.Protect & enough) == 0) return false;
    next = static_cast<const std::byte*>(region.BaseAddress) + region.RegionSize;
  }
  return true;
}

// Windows lets nobody cut a mapped file short.
void ReadMappedFile(std::byte* from, std::byte* to, uint64_t size) { std::memcpy(to, from, size); }

// It has neither descriptors nor forks.
bool HasDescriptors() { return false; }
std::optional<int> WriteDescriptor(const std::byte*, uint64_t) { return std::nullopt; }
uint64_t DescriptorSize(int) { return 0; }
bool ReadDescriptor(int, std::byte*, uint64_t) { return false; }
void WatchForks(void (*)(), void (*)(), void (*)()) {}

void* FindInDriver(const char* symbol) {
  static const HMODULE library = LoadLibraryW(L"nvcuda.dll");
  return library != nullptr ? reinterpret_cast<void*>(GetProcAddress(library, symbol)) : nullptr;
}

void SetVariable(const char* name, const char* value) { _putenv_s(name, value); }

}  // namespace libpager::sim
