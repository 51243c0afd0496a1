#include "libpager/os/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <system_error>
#include <vector>

#include "libpager/base/error.h"
#include "libpager/os/parallel.h"

namespace libpager {
namespace {

namespace ipc = boost::interprocess;

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack.
constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

[[noreturn]] void FailCall(pager_status status, const char* action, Bytes bytes) {
  const std::string cause = std::generic_category().message(errno);
  Fail(status, "cannot {} {} of host memory: {}", action, FormatSize(bytes), cause);
}

// Boost's own kinds of file are opened by name.
struct Mappable {
  ipc::mapping_handle_t get_mapping_handle() const { return {descriptor, false}; }

  int descriptor;
};

std::shared_ptr<std::byte> Share(ipc::mapped_region region) {
  const auto owner = std::make_shared<ipc::mapped_region>(std::move(region));
  return {owner, static_cast<std::byte*>(owner->get_address())};
}

}  // namespace

Bytes SystemPageBytes() { return ipc::mapped_region::get_page_size(); }

// Boost's anonymous_shared_memory would be shared with a forked child.
MappedRegion::MappedRegion(Bytes bytes) try
    : data_(Share({Mappable{-1}, ipc::copy_on_write, 0, bytes, nullptr, MAP_ANONYMOUS})),
      bytes_(bytes) {
} catch (const ipc::interprocess_exception& error) {
  errno = error.get_native_error();
  FailCall(PAGER_ERROR_OUT_OF_MEMORY, "allocate", bytes);
}

MappedRegion::MappedRegion(int descriptor, Access access, Bytes offset, Bytes bytes,
                           std::string_view what) try
    : data_(Share({Mappable{descriptor}, access == Access::kRead ? ipc::read_only : ipc::read_write,
                   static_cast<ipc::offset_t>(offset), bytes})),
      bytes_(bytes) {
} catch (const ipc::interprocess_exception& error) {
  Fail(PAGER_ERROR_IO, "cannot map {}: {}", what, error.what());
}

PinnableRegion::PinnableRegion(Bytes bytes) : MappedRegion(bytes) {
  for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK}) madvise(data(), bytes, advice);
  // Having the kernel populate it would hold up every thread that maps memory, the driver's too.
  constexpr Bytes kPart = 16 * kMiB;
  constexpr size_t kThreads = 4;
  const auto touch = [&](size_t part) {
    const Bytes page = SystemPageBytes();
    for (Bytes at = part * kPart; at < std::min(bytes, (part + 1) * kPart); at += page)
      data()[at] = {};
  };
  ParallelFor(DivideUp(bytes, kPart), touch, kThreads);
}

FileMapping::FileMapping(const File& file, Bytes offset, Bytes bytes)
    : MappedRegion(file.descriptor(), Access::kRead, offset, bytes,
                   Format("a file into {} of host memory", FormatSize(bytes))) {}

void FileMapping::Populate(Bytes offset, Bytes bytes) const {
  madvise(data() + offset, bytes, kPopulateRead);  // If this fails, the driver faults pages in.
}

Bytes FileMapping::CachedBytes() const {
  std::vector<unsigned char> pages(DivideUp(span().size(), SystemPageBytes()));
  if (mincore(data(), span().size(), pages.data()) != 0) FailTo("examine", "the page cache");
  return SystemPageBytes() * std::ranges::count_if(pages, [](int page) { return (page & 1) != 0; });
}

std::byte* ReserveAddresses(Bytes bytes) {
  void* addresses = mmap(nullptr, bytes, PROT_NONE, kReserved, -1, 0);
  if (addresses == MAP_FAILED) FailCall(PAGER_ERROR_OUT_OF_ADDRESSES, "reserve", bytes);
  return static_cast<std::byte*>(addresses);
}

std::byte* AllocateMemory(Bytes bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) FailCall(PAGER_ERROR_OUT_OF_MEMORY, "allocate", bytes);
  return static_cast<std::byte*>(memory);
}

void ReleaseAddresses(std::byte* addresses, Bytes bytes) noexcept { munmap(addresses, bytes); }

AliasableMemory::AliasableMemory() : descriptor_(memfd_create("libpager", MFD_CLOEXEC)) {
  if (!descriptor_) FailTo("create the host device's memory", {}, PAGER_ERROR_NO_DEVICE);
}

void AliasableMemory::Allocate(Bytes offset, Bytes bytes) const {
  while (fallocate(descriptor_.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) !=
         0) {
    if (errno != EINTR) FailCall(PAGER_ERROR_OUT_OF_MEMORY, "allocate", bytes);
  }
}

void AliasableMemory::Free(Bytes offset, Bytes bytes) const {
  if (fallocate(descriptor_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    FailCall(PAGER_ERROR_DEVICE, "free", bytes);
  }
}

void AliasableMemory::Map(std::byte* address, Bytes offset, Bytes bytes) const {
  if (mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
           descriptor_.get(), static_cast<off_t>(offset)) == MAP_FAILED) {
    FailCall(PAGER_ERROR_OUT_OF_MEMORY, "map", bytes);
  }
}

// Before Linux 6.7, sealed memory cannot be mapped as shared. Unwritten, a private mapping is the
// same.
void MapConstantMemory(std::byte* address, const Descriptor& memory, Bytes bytes) {
  if (!IsConstantMemory(memory, bytes)) Fail(PAGER_ERROR_DEVICE, "the shared memory is not sealed");
  if (mmap(address, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, memory.get(), 0) ==
      MAP_FAILED) {
    FailCall(PAGER_ERROR_OUT_OF_MEMORY, "map", bytes);
  }
}

void AliasableMemory::Unmap(std::byte* address, Bytes bytes) {
  if (mmap(address, bytes, PROT_NONE, kReserved | MAP_FIXED, -1, 0) == MAP_FAILED) {
    FailCall(PAGER_ERROR_DEVICE, "unmap", bytes);
  }
}

}  // namespace libpager
