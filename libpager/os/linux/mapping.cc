#include "libpager/os/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

namespace libpager {

Bytes SystemPageBytes() {
  static const auto bytes = static_cast<Bytes>(sysconf(_SC_PAGESIZE));
  return bytes;
}

MappedRegion::MappedRegion(const Descriptor& file, FileAccess access, Bytes offset, Bytes bytes,
                           std::string_view what)
    : bytes_(bytes) {
  const int rights = access == FileAccess::kRead ? PROT_READ : PROT_READ | PROT_WRITE;
  void* view = mmap(nullptr, bytes, rights, MAP_SHARED, file.get(), static_cast<off_t>(offset));
  if (view == MAP_FAILED) FailTo("map", what);
  data_ = {static_cast<std::byte*>(view), [bytes](std::byte* data) { munmap(data, bytes); }};
}

void PinnableRegion::AdviseOfPinning() const {
  for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK}) madvise(data(), span().size(), advice);
}

void FileMapping::Populate(Bytes offset, Bytes bytes) const {
  constexpr int kPopulateRead = 22;                // MADV_POPULATE_READ, which older headers lack.
  madvise(data() + offset, bytes, kPopulateRead);  // If this fails, the driver faults pages in.
}

std::byte* AllocateMemory(Bytes bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) FailWithMemory(PAGER_ERROR_OUT_OF_MEMORY, "allocate", bytes);
  return static_cast<std::byte*>(memory);
}

void ReleaseAddresses(std::byte* addresses, Bytes bytes) noexcept { munmap(addresses, bytes); }

}  // namespace libpager
