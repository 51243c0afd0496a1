#include "libpager/os/joint_output.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "libpager/base/error.h"
#include "libpager/os/file.h"

namespace libpager {
namespace {

// The lock of byte 0 is the turn to write, and a writer holds that of its process's number. These
// locks are a process's own, so a forked child has none.
void SetLock(const Descriptor& file, short type, off_t byte) {
  struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  while (fcntl(file.get(), byte == 0 ? F_SETLKW : F_SETLK, &lock) != 0 && errno == EINTR) {
  }
}

auto TakeTurn(const Descriptor& file) {
  SetLock(file, F_WRLCK, 0);
  return absl::Cleanup([&file] { SetLock(file, F_UNLCK, 0); });
}

bool IsStream(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_other(path, absent);
}

}  // namespace

JointOutput::JointOutput(std::string path, Frame frame)
    : path_(std::move(path)),
      frame_(std::move(frame)),
      is_stream_(IsStream(path_)),
      file_(open(path_.c_str(), (is_stream_ ? O_WRONLY : O_RDWR | O_CREAT) | O_CLOEXEC, 0666)) {
  if (!file_) FailTo("write", path_);
  std::error_code absent;
  if (std::filesystem::is_block_file(path_, absent))
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} is a disk", Printable(path_));
  const auto turn = TakeTurn(file_);
  const std::string start = frame_.signature + frame_.run;
  std::string found(is_stream_ ? 0 : start.size(), '\0');
  found.resize(ReadAt(file_, 0, std::as_writable_bytes(std::span(found)), path_));
  if (!found.empty() && !found.starts_with(frame_.signature)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} holds something else, and is not overwritten",
         Printable(path_));
  }
  SetLock(file_, F_WRLCK, getpid());
  if (found == start || (HasOtherWriters() && (is_stream_ || !found.empty()))) return;
  if (is_stream_ ? !Write(start) : ftruncate(file_.get(), 0) != 0 || !Write(start + frame_.ending))
    FailTo("write", path_);
}

bool JointOutput::HasOtherWriters() const {
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 1, .l_len = 0};
  return fcntl(file_.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// A reader that has gone must not end the program.
bool JointOutput::Write(std::string_view text) const {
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

void JointOutput::Append(std::string_view text) noexcept {
  if (!file_) return;
  bool is_written = false;
  {
    const auto turn = TakeTurn(file_);
    if (is_stream_) {
      is_written = Write(text);
    } else if (const off_t end = lseek(file_.get(), -std::ssize(frame_.ending), SEEK_END);
               end >= 0) {
      is_written = Write(std::string(text) + frame_.ending);
      // The disk is full.
      if (!is_written && ftruncate(file_.get(), end) == 0 &&
          lseek(file_.get(), end, SEEK_SET) == end)
        Write(frame_.ending);
    }
  }
  if (!is_written) file_ = Descriptor();
}

void JointOutput::Leave() noexcept {
  if (!file_) return;
  SetLock(file_, F_WRLCK, 0);
  if (is_stream_ && !HasOtherWriters()) Write(frame_.ending);
  file_ = Descriptor();  // With both locks at once.
}

}  // namespace libpager
