#include "tests/sim/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace libpager::sim {

std::byte* ReservePages(uint64_t size) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return bytes != MAP_FAILED ? static_cast<std::byte*>(bytes) : nullptr;
}

// Touching them does it.
bool CommitPages(std::byte* /*bytes*/, uint64_t /*size*/) { return true; }

void FreePages(std::byte* bytes, uint64_t size) { munmap(bytes, size); }

bool IsAccessible(void* bytes, uint64_t size, [[maybe_unused]] bool to_write) {
  const uint64_t into_page = reinterpret_cast<uintptr_t>(bytes) % getpagesize();
  void* page = static_cast<std::byte*>(bytes) - into_page;
  if (msync(page, into_page + size, MS_ASYNC) != 0) return false;
#ifdef MADV_POPULATE_WRITE
  // Older kernels refuse both, and then we cannot tell.
  if (to_write && madvise(page, 1, MADV_POPULATE_READ) == 0) {
    return madvise(page, 1, MADV_POPULATE_WRITE) == 0;
  }
#endif
  return true;
}

// A real device keeps reading the pages that it pinned after their file is truncated. We would get
// SIGBUS, so the kernel does the copy, and what is gone reads as zeros.
void ReadMappedFile(std::byte* from, std::byte* to, uint64_t size) {
  while (size > 0) {
    const iovec local{to, size};
    const iovec remote{from, size};
    const long copied = syscall(SYS_process_vm_readv, getpid(), &local, 1UL, &remote, 1UL, 0UL);
    if (copied < 0 && errno != EFAULT) {  // The call is not available here.
      std::memcpy(to, from, size);
      return;
    }
    if (copied <= 0) {
      std::memset(to, 0, size);
      return;
    }
    from += copied;
    to += copied;
    size -= copied;
  }
}

bool HasDescriptors() { return true; }

std::optional<int> WriteDescriptor(const std::byte* bytes, uint64_t size) {
  const int descriptor = memfd_create("simulated GPU", MFD_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  if (write(descriptor, bytes, size) == static_cast<ssize_t>(size)) return descriptor;
  close(descriptor);
  return std::nullopt;
}

uint64_t DescriptorSize(int descriptor) {
  return std::max<off_t>(lseek(descriptor, 0, SEEK_END), 0);
}

bool ReadDescriptor(int descriptor, std::byte* bytes, uint64_t size) {
  return pread(descriptor, bytes, size, 0) == static_cast<ssize_t>(size);
}

void WatchForks(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

void* FindInDriver(const char* symbol) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr ? dlsym(library, symbol) : nullptr;
}

void SetVariable(const char* name, const char* value) { setenv(name, value, 1); }

}  // namespace libpager::sim
