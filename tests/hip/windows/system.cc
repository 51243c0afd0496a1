#include "tests/hip/system.h"

#include <windows.h>

namespace libpager::hip {
namespace {

void* FindIn(HMODULE library, const char* name) {
  return library != nullptr ? reinterpret_cast<void*>(GetProcAddress(library, name)) : nullptr;
}

}  // namespace

void* FindInCuda(const char* name) { return FindIn(LoadLibraryW(L"nvcuda.dll"), name); }
void* FindHere(const char* name) { return FindIn(GetModuleHandleW(L"amdhip64_7.dll"), name); }

// Windows has no file that says so.
std::string SetAside(const std::string& pci_address, uint64_t /*bytes*/) { return pci_address; }

}  // namespace libpager::hip
