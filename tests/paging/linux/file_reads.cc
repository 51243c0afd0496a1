#include "tests/paging/linux/file_reads.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cerrno>

using libpager::test::file_reads;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" ssize_t __real_pread64(int descriptor, void* out, size_t bytes, off64_t offset);
extern "C" ssize_t __wrap_pread64(int descriptor, void* out, size_t bytes, off64_t offset) {
  if (++file_reads.calls == file_reads.failing_call) return errno = EIO, -1;
  if (file_reads.refuses_direct_reads && (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0) {
    return errno = EINVAL, -1;
  }
  file_reads.bytes += bytes;
  return __real_pread64(descriptor, out, bytes, offset);
}

extern "C" int __real_open64(const char* path, int flags, mode_t mode);
extern "C" int __wrap_open64(const char* path, int flags, mode_t mode) {
  if (file_reads.refuses_direct_opens && (flags & O_DIRECT) != 0) return errno = EINVAL, -1;
  return __real_open64(path, flags, mode);
}

extern "C" int __real_fstatfs64(int descriptor, struct statfs64* system);
extern "C" int __wrap_fstatfs64(int descriptor, struct statfs64* system) {
  const int result = __real_fstatfs64(descriptor, system);
  if (file_reads.are_remote) system->f_type = NFS_SUPER_MAGIC;
  return result;
}
// NOLINTEND(bugprone-reserved-identifier)
