#include "libpager/os/linux/service.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "libpager/base/error.h"

namespace libpager {

Descriptor CatchTermination() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Descriptor caught(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!caught) FailTo("catch signals");
  return caught;
}

// The number of a closed stream would go to the next file or socket, and the log with it.
void OutliveStandardStreams() {
  std::signal(SIGPIPE, SIG_IGN);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
      FailTo("open", "/dev/null");
  }
}

bool HasRoomToWrite(int descriptor) {
  pollfd polled{descriptor, POLLOUT};
  return poll(&polled, 1, 0) > 0 && polled.revents == POLLOUT;
}

uint64_t RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

uint32_t CurrentUser() { return geteuid(); }

std::string PrivateFolderPath() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  const bool has_runtime = runtime != nullptr && *runtime == '/' && access(runtime, W_OK) == 0;
  return has_runtime ? Format("{}/libpager", runtime) : Format("/tmp/libpager-{}", geteuid());
}

std::filesystem::path PrivateFolder() {
  std::string path = PrivateFolderPath();
  mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    Fail(PAGER_ERROR_IO, "{} is not a folder that only this user can write", path);
  }
  return path;
}

std::optional<FileStamp> StampOfReadable(const Descriptor& file) try {
  const int flags = fcntl(file.get(), F_GETFL);
  const int mode = flags & (O_ACCMODE | O_PATH);
  if (flags < 0 || (mode != O_RDONLY && mode != O_RDWR)) return {};
  return StampOf(file, "a file");
} catch (const Error&) {
  return {};
}

}  // namespace libpager
