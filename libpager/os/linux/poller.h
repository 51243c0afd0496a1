#pragma once

#include <vector>

#include "libpager/os/ipc.h"

namespace libpager {

// Waits for many descriptors, at a cost that goes by those that are ready. What throws here throws
// PAGER_ERROR_IO.
class Poller {
 public:
  Poller();

  // Wait returns `token` while the descriptor is readable or closed. It must be removed before it
  // is closed, since another process may have it too.
  void Add(int descriptor, uint64_t token);
  // With `to_write`, also while it has room.
  void Change(int descriptor, uint64_t token, bool to_write);
  void Remove(int descriptor);

  // Returns some of those that are ready: none if the time is up, or a signal comes.
  std::vector<uint64_t> Wait(std::optional<Seconds> limit);

 private:
  void Control(int operation, int descriptor, uint64_t token, bool to_write);

  Descriptor descriptor_;
};

}  // namespace libpager
