#include "libpager/os/new_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "libpager/base/error.h"

namespace libpager {

// With no name, it leaves nothing behind if the process is killed. Some file systems refuse that.
NewFile::NewFile(std::filesystem::path path)
    : path_(std::move(path)),
      draft_(Format("{}.{:08x}.part", path_.native(), std::random_device()())) {
  const std::filesystem::path folder = path_.parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    Fail(PAGER_ERROR_IO, "cannot make {}: {}", Printable(folder.native()), error.message());
  constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;
  if (access("/proc/self/fd", F_OK) == 0) {
    file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kPrivate));
  }
  if (file_) return;
  file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kPrivate));
  if (!file_) FailTo("create", path_.native());
  has_name_ = true;
}

NewFile::~NewFile() {
  if (has_name_) unlink(draft_.c_str());
}

void NewFile::Write(Bytes offset, std::span<const std::byte> bytes) const {
  for (Bytes done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(file_.get(), bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) FailTo("write", path());
    done += count;
  }
  // The disk starts now, and not only once all is written.
  sync_file_range(file_.get(), static_cast<off_t>(offset), std::ssize(bytes),
                  SYNC_FILE_RANGE_WRITE);
}

void NewFile::Publish() {
  if (fdatasync(file_.get()) != 0) FailTo("write", path());
  const std::string unnamed = Format("/proc/self/fd/{}", file_.get());
  if (!has_name_ &&
      linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    FailTo("create", path());
  }
  has_name_ = true;
  if (rename(draft_.c_str(), path_.c_str()) != 0) FailTo("replace", path());
  has_name_ = false;
}

}  // namespace libpager
