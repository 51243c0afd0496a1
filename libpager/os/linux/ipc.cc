#include "libpager/os/ipc.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#include "libpager/base/error.h"
#include "libpager/os/linux/service.h"

namespace libpager {

Bell::Bell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!descriptor_) FailTo("create an event descriptor");
}

void Bell::Ring() const { eventfd_write(descriptor_.get(), 1); }

void Bell::Clear() const {
  eventfd_t rings = 0;
  eventfd_read(descriptor_.get(), &rings);
}

void WaitForAny(std::span<Watch> watches, std::optional<Seconds> limit) {
  std::vector<pollfd> polled;
  polled.reserve(watches.size());
  for (const Watch& watch : watches) {
    polled.push_back(
        {watch.descriptor, static_cast<short>(watch.to_write ? POLLIN | POLLOUT : POLLIN)});
  }
  const int64_t nanoseconds = limit ? static_cast<int64_t>(std::max(limit->count(), 0.0) * 1e9) : 0;
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  ppoll(polled.data(), polled.size(), limit ? &time : nullptr, nullptr);
  for (size_t next = 0; next < watches.size(); ++next)
    watches[next].ready = polled[next].revents != 0;
}

Descriptor CreateSealedMemory(const char* name, Bytes bytes) {
  Descriptor memory(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || fallocate(memory.get(), 0, 0, static_cast<off_t>(bytes)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    FailTo("create shared memory");
  }
  return memory;
}

// The exact size rules out huge pages, which can run out under a reader.
bool IsSealedMemory(const Descriptor& memory, Bytes bytes) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct stat status{};
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(memory.get(), &status) == 0 &&
         static_cast<Bytes>(status.st_size) == bytes;
}

Descriptor WatchThisProcess() {
  constexpr long kPidfdOpen = 434;  // On every architecture. The headers of glibc 2.28 lack it.
  return Descriptor(static_cast<int>(syscall(kPidfdOpen, getpid(), 0)));
}

std::optional<std::string> UsualSocketPath() { return PrivateFolderPath() + "/pagerd.sock"; }

}  // namespace libpager
