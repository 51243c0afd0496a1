#include "libpager/os/linux/poller.h"

#include <sys/epoll.h>

#include <array>

namespace libpager {

Poller::Poller() : descriptor_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!descriptor_) FailTo("create an epoll descriptor");
}

void Poller::Control(int operation, int descriptor, uint64_t token, bool to_write) {
  epoll_event event{.events = to_write ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.u64 = token}};
  if (epoll_ctl(descriptor_.get(), operation, descriptor, &event) != 0)
    FailTo("watch a descriptor");
}

void Poller::Add(int descriptor, uint64_t token) {
  Control(EPOLL_CTL_ADD, descriptor, token, /*to_write=*/false);
}

void Poller::Change(int descriptor, uint64_t token, bool to_write) {
  Control(EPOLL_CTL_MOD, descriptor, token, to_write);
}

void Poller::Remove(int descriptor) {
  epoll_ctl(descriptor_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

std::vector<uint64_t> Poller::Wait(std::optional<Seconds> limit) {
  Watch watch{descriptor_.get()};
  WaitForAny({&watch, 1}, limit);  // epoll's own limit is in whole milliseconds.
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(descriptor_.get(), events.data(), events.size(), 0);
  std::vector<uint64_t> tokens(std::max(count, 0));
  for (size_t next = 0; next < tokens.size(); ++next) tokens[next] = events[next].data.u64;
  return tokens;
}

}  // namespace libpager
