#include "libpager/os/new_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>

#include "libpager/base/error.h"
#include "libpager/os/file_io.h"
#include "libpager/os/path.h"

namespace libpager {
namespace {

std::atomic<const char*> draft_to_remove;

void RemoveDraftAndDie(int signal) {
  if (const char* draft = draft_to_remove) unlink(draft);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void RemoveIfInterrupted(const std::string& draft) {
  draft_to_remove = draft.c_str();
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_DFL) std::signal(signal, RemoveDraftAndDie);
  }
}

}  // namespace

// With no name, it leaves nothing behind even after SIGKILL. Some file systems refuse that.
NewFile::NewFile(std::string path, Readers readers)
    : path_(std::move(path)),
      draft_(JoinPath(FolderOf(path_), Format("libpager-{:08x}.part", std::random_device()()))),
      readers_(readers) {
  const mode_t mode = readers == Readers::kOwner ? 0600 : 0666;
  if (access("/proc/self/fd", F_OK) == 0) {
    file_ = Descriptor(open(FolderOf(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  }
  RemoveIfInterrupted(draft_);
  if (file_) return;
  file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  has_name_ = static_cast<bool>(file_);
  if (has_name_) return;
  draft_to_remove = nullptr;
  FailTo("write", path_);
}

NewFile::~NewFile() {
  if (has_name_) unlink(draft_.c_str());
  draft_to_remove = nullptr;
}

void NewFile::Write(Bytes offset, std::span<const std::byte> bytes) const {
  WriteAt(file_, offset, bytes, path());
  // The disk starts now, and not only once all is written.
  sync_file_range(file_.get(), static_cast<off_t>(offset), std::ssize(bytes),
                  SYNC_FILE_RANGE_WRITE);
}

// It is closed before it gets its name, or a reader would find it open for writing.
void NewFile::Publish() {
  if (struct stat replaced{}; readers_ == Readers::kAsUsual && stat(path_.c_str(), &replaced) == 0)
    fchmod(file_.get(), replaced.st_mode & ACCESSPERMS);
  if (fdatasync(file_.get()) != 0) FailTo("write", path());
  const std::string unnamed = Format("/proc/self/fd/{}", file_.get());
  if (!has_name_ &&
      linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    FailTo("create", path());
  }
  has_name_ = true;
  file_ = Descriptor();
  if (rename(draft_.c_str(), path_.c_str()) != 0) FailTo("replace", path());
  has_name_ = false;
}

}  // namespace libpager
