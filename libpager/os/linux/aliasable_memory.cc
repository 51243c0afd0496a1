#include "libpager/os/aliasable_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "libpager/base/error.h"
#include "libpager/os/ipc.h"
#include "libpager/os/mapping.h"

namespace libpager {
namespace {

class MemoryFile final : public AliasableMemory {
 public:
  MemoryFile() : descriptor_(memfd_create("libpager", MFD_CLOEXEC)) {
    if (!descriptor_) FailTo("create the host device's memory", {}, PAGER_ERROR_NO_DEVICE);
  }

  std::byte* Reserve(Bytes bytes) const override {
    void* addresses = mmap(nullptr, bytes, PROT_NONE, kReserved, -1, 0);
    if (addresses == MAP_FAILED) FailWithMemory(PAGER_ERROR_OUT_OF_ADDRESSES, "reserve", bytes);
    return static_cast<std::byte*>(addresses);
  }

  void Allocate(Bytes offset, Bytes bytes) const override {
    while (Fallocate(0, offset, bytes) != 0) {
      if (errno != EINTR) FailWithMemory(PAGER_ERROR_OUT_OF_MEMORY, "allocate", bytes);
    }
  }

  void Free(Bytes offset, Bytes bytes) const override {
    if (Fallocate(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes) != 0)
      FailWithMemory(PAGER_ERROR_DEVICE, "free", bytes);
  }

  void Map(std::byte* address, Bytes offset, Bytes bytes) const override {
    if (mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
             descriptor_.get(), static_cast<off_t>(offset)) == MAP_FAILED) {
      FailWithMemory(PAGER_ERROR_OUT_OF_MEMORY, "map", bytes);
    }
  }

  void Unmap(std::byte* address, Bytes bytes) const override {
    if (mmap(address, bytes, PROT_NONE, kReserved | MAP_FIXED, -1, 0) == MAP_FAILED)
      FailWithMemory(PAGER_ERROR_DEVICE, "unmap", bytes);
  }

  Descriptor Export(std::span<const std::byte> bytes) const override {
    Descriptor memory(memfd_create("libpager shared", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    while (memory && !bytes.empty()) {
      const ssize_t count = write(memory.get(), bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) FailTo("fill shared memory");
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
    }
    if (!memory ||
        fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) != 0) {
      FailTo("create shared memory");
    }
    return memory;
  }

  // Before Linux 6.7, sealed memory cannot be mapped as shared. Unwritten, a private mapping is the
  // same.
  void MapExported(std::byte* address, const Descriptor& exported, Bytes bytes) const override {
    if (!IsSealedMemory(exported, bytes) ||
        (fcntl(exported.get(), F_GET_SEALS) & F_SEAL_WRITE) == 0) {
      Fail(PAGER_ERROR_DEVICE, "the shared memory is not sealed");
    }
    if (mmap(address, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, exported.get(),
             0) == MAP_FAILED) {
      FailWithMemory(PAGER_ERROR_OUT_OF_MEMORY, "map", bytes);
    }
  }

 private:
  static constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

  int Fallocate(int mode, Bytes offset, Bytes bytes) const {
    return fallocate(descriptor_.get(), mode, static_cast<off_t>(offset),
                     static_cast<off_t>(bytes));
  }

  const Descriptor descriptor_;
};

}  // namespace

std::unique_ptr<AliasableMemory> AliasableMemory::Create() {
  return std::make_unique<MemoryFile>();
}

}  // namespace libpager
