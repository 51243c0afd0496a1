#include "libpager/os/socket.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "libpager/base/error.h"
#include "libpager/os/linux/listener.h"
#include "libpager/os/linux/service.h"

namespace libpager {
namespace {

constexpr size_t kMostDescriptors = 4;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> bytes{};
};

sockaddr_un AddressOfSocket(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    Fail(PAGER_ERROR_IO, "a socket's path must have 1 to {} bytes, and '{}' has {}",
         sizeof address.sun_path - 1, Printable(path), path.size());
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Descriptor NewSocket() {
  Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!made) FailTo("create a socket");
  return made;
}

Socket::State StateAfterFailure() {
  return errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS ? Socket::State::kLater
                                                                    : Socket::State::kClosed;
}

// Zeros if there is nothing.
std::pair<uint64_t, uint64_t> NodeAt(const std::string& path) {
  struct stat status{};
  lstat(path.c_str(), &status);
  return {status.st_dev, status.st_ino};
}

}  // namespace

Socket Socket::Connect(const std::string& path) {
  const sockaddr_un address = AddressOfSocket(path);
  Descriptor made = NewSocket();
  if (connect(made.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    FailTo("connect to", path);
  }
  Socket socket(std::move(made));
  // Anybody may have made that folder in /tmp first.
  if (path.starts_with(PrivateFolderPath() + "/") && socket.peer().user != CurrentUser())
    Fail(PAGER_ERROR_IO, "another user listens at {}", Printable(path));
  return socket;
}

Peer Socket::peer() const {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(descriptor(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
    FailTo("identify a peer");
  size = 0;
  getsockopt(descriptor(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<uint32_t> groups(size / sizeof(gid_t));
  if (getsockopt(descriptor(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0)
    groups.clear();
  groups.push_back(credentials.gid);
  return {credentials.pid, credentials.uid, std::move(groups)};
}

Socket::State Socket::Send(std::string_view bytes, std::span<const int> descriptors) const {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  Control control;
  if (!descriptors.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* part = CMSG_FIRSTHDR(&header);
    *part = {.cmsg_len = CMSG_LEN(descriptors.size_bytes()),
             .cmsg_level = SOL_SOCKET,
             .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(part), descriptors.data(), descriptors.size_bytes());
  }
  return sendmsg(descriptor(), &header, MSG_NOSIGNAL) >= 0 ? State::kDone : StateAfterFailure();
}

Socket::State Socket::Flush(std::deque<Parcel>& outbox) const {
  for (; !outbox.empty(); outbox.pop_front()) {
    const Parcel& parcel = outbox.front();
    const State state = Send(parcel.bytes, {&parcel.descriptor, parcel.owner != nullptr ? 1U : 0U});
    if (state != State::kDone) return state;
  }
  return State::kDone;
}

Socket::State Socket::Receive(size_t most_bytes, Message& message) const {
  message = {.bytes = std::string(most_bytes, '\0')};
  iovec data{message.bytes.data(), most_bytes};
  Control control;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  ssize_t size = recvmsg(descriptor(), &header, MSG_CMSG_CLOEXEC);
  // A peer that closes without reading all leaves this error in front of its last words.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(descriptor(), &header, MSG_CMSG_CLOEXEC);
  if (size < 0) return StateAfterFailure();
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t offset = 0; CMSG_LEN(offset + sizeof(int)) <= part->cmsg_len;
         offset += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(part) + offset, sizeof number);
      message.descriptors.emplace_back(number);
    }
  }
  message.bytes.resize(size);
  return size == 0 || (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0 ? State::kClosed
                                                                         : State::kDone;
}

Listener::Listener(std::string path, std::optional<uint32_t> group) : path_(std::move(path)) {
  const sockaddr_un address = AddressOfSocket(path_);
  const std::string shown = Printable(path_);
  if (struct stat status{}; lstat(path_.c_str(), &status) == 0 && !S_ISSOCK(status.st_mode))
    Fail(PAGER_ERROR_IO, "{} exists, and is not a socket", shown);
  // Those that start at once take turns. The file stays, or two could each lock one of their own.
  const Descriptor lock(open((path_ + ".lock").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                             S_IRUSR | S_IWUSR));
  if (!lock) FailTo("open", path_ + ".lock");
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0)
    Fail(PAGER_ERROR_BUSY, "another daemon is starting or is listening at {}", shown);
  if (struct stat status{}; lstat(path_.c_str(), &status) == 0 && S_ISSOCK(status.st_mode)) {
    if (connect(NewSocket().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
            0 ||
        errno != ECONNREFUSED) {
      Fail(PAGER_ERROR_BUSY, "another program is listening at {}", shown);
    }
    unlink(path_.c_str());
  }
  descriptor_ = NewSocket();
  // Nobody can connect before the listen, so the rights are set in time.
  if (bind(descriptor_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      (group && chown(path_.c_str(), static_cast<uid_t>(-1), *group) != 0) ||
      chmod(path_.c_str(), S_IRUSR | S_IWUSR | (group ? S_IRGRP | S_IWGRP : 0)) != 0 ||
      listen(descriptor_.get(), SOMAXCONN) != 0) {
    FailTo("listen at", path_);
  }
  node_ = NodeAt(path_);
}

// It still listens, so no successor replaces the socket between the look and the removal.
Listener::~Listener() {
  if (NodeAt(path_) == node_) unlink(path_.c_str());
}

Socket Listener::Accept() {
  return Socket(
      Descriptor(accept4(descriptor_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)));
}

}  // namespace libpager
