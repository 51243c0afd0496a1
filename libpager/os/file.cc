#include "libpager/os/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "libpager/base/error.h"
#include "libpager/os/mapping.h"

namespace libpager {
namespace {

FileStamp StampOf(const struct stat& status) {
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {static_cast<Bytes>(status.st_size), nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim), status.st_dev, status.st_ino};
}

}  // namespace

std::optional<FileStamp> StampOfReadable(const Descriptor& file) {
  const int flags = fcntl(file.get(), F_GETFL);
  const int mode = flags & (O_ACCMODE | O_PATH);
  struct stat status{};
  if (flags < 0 || (mode != O_RDONLY && mode != O_RDWR) || fstat(file.get(), &status) != 0 ||
      !S_ISREG(status.st_mode)) {
    return {};
  }
  return StampOf(status);
}

// O_NONBLOCK keeps a named pipe from hanging the open; it does nothing to a regular file.
File::File(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_) {
    FailTo("open", path_,
           errno == ENOENT || errno == ENOTDIR ? PAGER_ERROR_NOT_FOUND : PAGER_ERROR_IO);
  }
  opened_ = ReadStamp();
}

FileStamp File::ReadStamp() const {
  struct stat status{};
  if (fstat(descriptor(), &status) != 0) FailTo("examine", path_);
  if (!S_ISREG(status.st_mode)) {
    Fail(PAGER_ERROR_BAD_FILE, "{} is not a regular file", Printable(path_));
  }
  return StampOf(status);
}

void File::ReadThrough(const Descriptor& same_file, Bytes offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count =
        pread(same_file.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailTo("read", path_);
    if (count == 0) {
      CheckUnchanged();
      Fail(PAGER_ERROR_BAD_FILE, "{} is truncated: it has {} bytes, and {} are needed",
           Printable(path_), size(), offset + out.size());
    }
    offset += count;
    out = out.subspan(count);
  }
}

void File::Flush() const {
  if (fdatasync(descriptor()) != 0) FailTo("flush", path_);
}

// The kernel drops whole folios only, so one that straddles two ranges goes with the later.
void File::DropFromCache(Bytes offset, Bytes bytes) const noexcept {
  const Bytes page = SystemPageBytes();
  const Bytes largest_folio = std::min(page * (page / sizeof(void*)), std::bit_ceil(bytes));
  const Bytes begin = RoundDown(offset, std::max(page, largest_folio));
  DropBlocksFromCache(begin, RoundDown(offset + bytes, page) - begin);
  if (offset + bytes == size()) DropBlocksFromCache(size() - 1, 1);
}

void File::DropBlocksFromCache(Bytes offset, Bytes bytes) const noexcept {
  if (bytes == 0) return;  // The kernel would take that for all the rest.
  const Bytes page = SystemPageBytes();
  const Bytes begin = RoundDown(offset, page);
  posix_fadvise(descriptor(), static_cast<off_t>(begin),
                static_cast<off_t>(RoundUp(offset + bytes, page) - begin), POSIX_FADV_DONTNEED);
}

void File::CheckUnchanged() const {
  const FileStamp now = ReadStamp();
  if (now.size != opened_.size) {
    Fail(PAGER_ERROR_FILE_CHANGED, "{} changed while it was open: from {} bytes to {}",
         Printable(path_), opened_.size, now.size);
  }
  if (now.modified_ns != opened_.modified_ns) {
    Fail(PAGER_ERROR_FILE_CHANGED, "{} changed while it was open: it was written to",
         Printable(path_));
  }
}

}  // namespace libpager
