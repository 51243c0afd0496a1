#pragma once

#include "libpager/os/socket.h"

namespace libpager {

// Holds a path for as long as it lives, against other listeners too. It then removes its socket,
// unless another has taken that place.
class Listener {
 public:
  // Only this user, and the group if there is one, can connect. A socket that nobody holds is
  // replaced. One that another listener holds throws PAGER_ERROR_BUSY.
  Listener(std::string path, std::optional<uint32_t> group);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  int descriptor() const { return descriptor_.get(); }
  // None if nobody is waiting.
  Socket Accept();

 private:
  const std::string path_;
  Descriptor descriptor_;
  std::pair<uint64_t, uint64_t> node_;  // Its volume and inode, which the socket keeps from reuse.
};

}  // namespace libpager
