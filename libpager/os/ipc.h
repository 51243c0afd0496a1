// What a client of the daemon needs, beside socket.h. Only Linux has the daemon: elsewhere what
// would make one of these throws PAGER_ERROR_UNSUPPORTED.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "libpager/base/units.h"
#include "libpager/os/descriptor.h"

namespace libpager {

// Readable from Ring until Clear. Ring never blocks.
class Bell {
 public:
  Bell();
  int descriptor() const { return descriptor_.get(); }
  void Ring() const;
  void Clear() const;

 private:
  Descriptor descriptor_;
};

struct Watch {
  int descriptor;  // A negative one is never ready.
  bool to_write = false;
  bool ready = false;  // Or closed.
};

// Returns when one is ready, the time is up, or a signal comes.
void WaitForAny(std::span<Watch> watches, std::optional<Seconds> limit);

// Memory for other processes to map. It is sealed, so that nobody can cut it under them.
Descriptor CreateSealedMemory(const char* name, Bytes bytes);
bool IsSealedMemory(const Descriptor& memory, Bytes bytes);

// Readable once this process has ended. None on old kernels.
Descriptor WatchThisProcess();

// Where this user's daemon listens, if the system has one.
std::optional<std::string> UsualSocketPath();

}  // namespace libpager
