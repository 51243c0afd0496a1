#include "libpager/os/mapping.h"

#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

const SYSTEM_INFO& SystemFacts() {
  static const SYSTEM_INFO facts = [] {
    SYSTEM_INFO read{};
    GetSystemInfo(&read);
    return read;
  }();
  return facts;
}

}  // namespace

Bytes SystemPageBytes() { return SystemFacts().dwPageSize; }

// A view starts on a coarser boundary than a page's.
MappedRegion::MappedRegion(const Descriptor& file, FileAccess access, Bytes offset, Bytes bytes,
                           std::string_view what)
    : bytes_(bytes) {
  const bool writes = access == FileAccess::kReadAndWrite;
  const Descriptor section = win32::Own(CreateFileMappingW(
      win32::HandleOf(file), nullptr, writes ? PAGE_READWRITE : PAGE_READONLY, 0, 0, nullptr));
  LARGE_INTEGER size{};
  if (!section || !GetFileSizeEx(win32::HandleOf(file), &size)) FailTo("map", what);
  const Bytes start = RoundDown(offset, SystemFacts().dwAllocationGranularity);
  // The rest of the last page comes with it, but may not be asked for.
  const auto file_end = static_cast<Bytes>(size.QuadPart);
  const Bytes end = offset + bytes <= RoundUp(file_end, SystemPageBytes())
                        ? std::min(offset + bytes, file_end)
                        : offset + bytes;
  void* view =
      MapViewOfFile(win32::HandleOf(section), writes ? FILE_MAP_WRITE : FILE_MAP_READ,
                    static_cast<DWORD>(start >> 32), static_cast<DWORD>(start), end - start);
  if (view == nullptr) FailTo("map", what);
  data_ = {static_cast<std::byte*>(view) + (offset - start),
           [view](std::byte* /*data*/) { UnmapViewOfFile(view); }};
}

// Large pages need a privilege that users lack, and nothing forks.
void PinnableRegion::AdviseOfPinning() const {}

void FileMapping::Populate(Bytes offset, Bytes bytes) const {
  WIN32_MEMORY_RANGE_ENTRY range{data() + offset, bytes};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

std::byte* AllocateMemory(Bytes bytes) {
  void* memory = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (memory == nullptr) FailWithMemory(PAGER_ERROR_OUT_OF_MEMORY, "allocate", bytes);
  return static_cast<std::byte*>(memory);
}

void ReleaseAddresses(std::byte* addresses, Bytes /*bytes*/) noexcept {
  VirtualFree(addresses, 0, MEM_RELEASE);
}

}  // namespace libpager
