#include "libpager/os/linux/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "libpager/base/error.h"

namespace libpager {
namespace {

bool IsOwnFile(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_uid == geteuid();
}

// A lock on all of the file includes the turn, so whoever is opening it will find it removed.
void RemoveIfUnclaimed(const char* path) {
  struct stat status{};
  if (lstat(path, &status) != 0 || !IsOwnFile(status)) return;
  const Descriptor file(open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct flock all{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (!file || fcntl(file.get(), F_OFD_SETLK, &all) != 0) return;
  if (fstat(file.get(), &status) == 0 && IsOwnFile(status) && status.st_nlink > 0) unlink(path);
  all.l_type = F_UNLCK;  // A child that was forked meanwhile would keep it.
  fcntl(file.get(), F_OFD_SETLK, &all);
}

}  // namespace

SharedFile::SharedFile(std::string path, Bytes bytes) : path_(std::move(path)), bytes_(bytes) {
  while (!Open()) {
  }
}

// The byte past the end stands for the turn.
bool SharedFile::Open() {
  descriptor_ =
      Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!descriptor_) FailTo("open", path_);
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0) FailTo("examine", path_);
  if (!IsOwnFile(status)) Fail(PAGER_ERROR_IO, "{} is not a file of this user", path_);
  if (!SetLock(F_OFD_SETLKW, F_WRLCK, bytes_) || fstat(descriptor_.get(), &status) != 0)
    FailTo("lock", path_);
  if (status.st_nlink == 0) return false;
  // A hole that a full disk cannot fill would be a SIGBUS.
  if (static_cast<Bytes>(status.st_size) < bytes_) {
    errno = posix_fallocate(descriptor_.get(), 0, static_cast<off_t>(bytes_));
    if (errno != 0) FailTo("write", path_);
  }
  inode_ = status.st_ino;
  return true;
}

// A mapping, or a child that was forked meanwhile, would keep the turn after the close.
SharedFile::~SharedFile() { SetLock(F_OFD_SETLK, F_UNLCK, bytes_); }

std::string SharedFile::Folder() {
  if (access("/dev/shm", W_OK) == 0) return "/dev/shm";
  const char* temporary = std::getenv("TMPDIR");
  return temporary != nullptr && *temporary != '\0' ? temporary : "/tmp";
}

void SharedFile::RemoveUnclaimed(std::string_view prefix) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(Folder(), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (path.filename().native().starts_with(prefix)) RemoveIfUnclaimed(path.c_str());
  }
}

MappedRegion SharedFile::Map() const {
  MappedRegion region(descriptor_, FileAccess::kReadAndWrite, 0, bytes_, Printable(path_));
  madvise(region.data(), bytes_, MADV_DONTFORK);
  return region;
}

bool SharedFile::Claim(Bytes byte) const { return SetLock(F_OFD_SETLK, F_WRLCK, byte); }

bool SharedFile::IsClaimedElsewhere(Bytes byte) const {
  struct flock lock{
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
  return fcntl(descriptor_.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

void SharedFile::Remove() const { unlink(path_.c_str()); }

bool SharedFile::SetLock(int command, short type, Bytes byte) const {
  struct flock lock{
      .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
  while (fcntl(descriptor_.get(), command, &lock) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

}  // namespace libpager
