#include "libpager/os/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace libpager {
namespace {

// The lock of byte 0 is the turn to write, and a writer holds that of its process's number. These
// locks are a process's own, so a forked child has none.
void SetLock(const Descriptor& file, short type, off_t byte) {
  struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  while (fcntl(file.get(), byte == 0 ? F_SETLKW : F_SETLK, &lock) != 0 && errno == EINTR) {
  }
}

}  // namespace

OutputFile::OutputFile(const std::string& path, bool is_stream)
    : file_(open(path.c_str(), (is_stream ? O_WRONLY : O_RDWR | O_CREAT) | O_CLOEXEC, 0666)) {
  if (!file_) FailTo("write", path);
}

void OutputFile::TakeTurn() const { SetLock(file_, F_WRLCK, 0); }
void OutputFile::EndTurn() const { SetLock(file_, F_UNLCK, 0); }
void OutputFile::Join() const { SetLock(file_, F_WRLCK, getpid()); }

bool OutputFile::HasOtherWriters() const {
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 1, .l_len = 0};
  return fcntl(file_.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// A reader that has gone must not end the program.
bool OutputFile::Write(std::string_view text) const {
  sigset_t pipe_signal;
  sigset_t before;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
  while (!text.empty()) {
    const ssize_t count = write(file_.get(), text.data(), text.size());
    if (count < 0 && errno != EINTR) break;
    text.remove_prefix(std::max<ssize_t>(count, 0));
  }
  if (const timespec now{}; !text.empty() && errno == EPIPE)
    sigtimedwait(&pipe_signal, nullptr, &now);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return text.empty();
}

bool OutputFile::CutAt(Bytes offset) const {
  const auto end = static_cast<off_t>(offset);
  return ftruncate(file_.get(), end) == 0 && lseek(file_.get(), end, SEEK_SET) == end;
}

std::optional<Bytes> OutputFile::SeekBack(Bytes bytes) const {
  const off_t offset = lseek(file_.get(), -static_cast<off_t>(bytes), SEEK_END);
  return offset >= 0 ? std::optional<Bytes>(offset) : std::nullopt;
}

}  // namespace libpager
