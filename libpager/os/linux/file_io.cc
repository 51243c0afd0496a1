#include "libpager/os/file_io.h"

#include <fcntl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "libpager/base/error.h"
#include "libpager/os/linux/service.h"

namespace libpager {
namespace {

// A model may have thousands of files. They leave the program the numbers that select() can take.
Descriptor OpenToKeep(const std::string& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC));
  if (file ? file.get() < FD_SETSIZE / 2 : errno != EMFILE) return file;
  RaiseDescriptorLimit();
  if (!file) return Descriptor(open(path.c_str(), flags | O_CLOEXEC));
  Descriptor high(fcntl(file.get(), F_DUPFD_CLOEXEC, FD_SETSIZE));
  return high ? std::move(high) : std::move(file);
}

// Some drivers' pinned memory gives EFAULT.
std::optional<Bytes> Directly(const auto& call, const char* action, const std::string& path) {
  for (;;) {
    if (const ssize_t count = call(); count >= 0) return count;
    if (errno == EINVAL || errno == EFAULT || errno == EOPNOTSUPP) return {};
    if (errno != EINTR) FailTo(action, path);
  }
}

}  // namespace

// O_NONBLOCK keeps a named pipe from hanging the open; it does nothing to a regular file.
Descriptor OpenToRead(const std::string& path) {
  if (Descriptor file = OpenToKeep(path, O_RDONLY | O_NONBLOCK)) return file;
  if (errno == EMFILE) {
    Fail(PAGER_ERROR_IO, "cannot open {}: this process may keep only {} files open (ulimit -Hn)",
         Printable(path), RaiseDescriptorLimit());
  }
  FailTo("open", path,
         errno == ENOENT || errno == ENOTDIR ? PAGER_ERROR_NOT_FOUND : PAGER_ERROR_IO);
}

// A dup would share the flags.
Descriptor Reopen(const Descriptor& file, FileAccess access, Caching caching) {
  const int flags = (access == FileAccess::kRead ? O_RDONLY : O_RDWR) |
                    (caching == Caching::kNone ? O_DIRECT : 0);
  Descriptor again = OpenToKeep(Format("/proc/self/fd/{}", file.get()), flags);
  if (again && caching == Caching::kNoReadAhead)
    posix_fadvise(again.get(), 0, 0, POSIX_FADV_RANDOM);
  return again;
}

// Where the file system refuses O_TMPFILE, it has a name for a moment, while it is still empty.
Descriptor CreateUnnamed(const std::string& folder) {
  Descriptor file(open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  std::string path = folder + "/libpager-XXXXXX";
  file = Descriptor(mkostemp(path.data(), O_CLOEXEC));
  if (file) unlink(path.c_str());
  return file;
}

// A driver registers a mapping of it as it would a model's.
Descriptor KeepToRead(const Descriptor& unnamed) { return Reopen(unnamed, FileAccess::kRead); }

FileStamp StampOf(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) FailTo("examine", path);
  if (!S_ISREG(status.st_mode)) {
    Fail(PAGER_ERROR_BAD_FILE, "{} is not a regular file", Printable(path));
  }
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {static_cast<Bytes>(status.st_size), nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim), status.st_dev, status.st_ino};
}

Bytes ReadAt(const Descriptor& file, Bytes offset, std::span<std::byte> out,
             const std::string& path) {
  Bytes done = 0;
  while (done < out.size()) {
    const ssize_t count =
        pread(file.get(), out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) FailTo("read", path);
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

void WriteAt(const Descriptor& file, Bytes offset, std::span<const std::byte> bytes,
             const std::string& path) {
  for (Bytes done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(file.get(), bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) FailTo("write", path);
    done += count;
  }
}

std::optional<Bytes> ReadDirect(const Descriptor& file, Bytes offset, std::span<std::byte> out,
                                const std::string& path) {
  const auto read = [&] {
    return pread(file.get(), out.data(), out.size(), static_cast<off_t>(offset));
  };
  return Directly(read, "read", path);
}

std::optional<Bytes> WriteDirect(const Descriptor& file, Bytes offset,
                                 std::span<const std::byte> bytes, const std::string& path) {
  const auto write = [&] {
    return pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  };
  return Directly(write, "write", path);
}

void FlushToDisk(const Descriptor& file, const std::string& path) {
  if (fdatasync(file.get()) != 0) FailTo("flush", path);
}

}  // namespace libpager
