// Unix sockets that keep the bounds of messages. No call here blocks. What throws throws
// PAGER_ERROR_IO, or what ipc.h says.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "libpager/os/ipc.h"

namespace libpager {

// As this process sees it. The pid is 0 if its namespace hides the peer.
struct Peer {
  int32_t pid = 0;
  uint32_t user = 0;
  std::vector<uint32_t> groups;
};

// A message that waits to be sent.
struct Parcel {
  std::string bytes;
  int descriptor = -1;
  std::shared_ptr<const void> owner;  // Keeps the descriptor open. Null if there is none.
};

class Socket {
 public:
  enum class State { kDone, kLater, kClosed };
  struct Message {
    std::string bytes;
    std::vector<Descriptor> descriptors;
  };

  Socket() = default;
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  // In the private folder, only to a program of this user.
  static Socket Connect(const std::string& path);

  int descriptor() const { return descriptor_.get(); }
  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  Peer peer() const;

  State Send(std::string_view bytes, std::span<const int> descriptors = {}) const;
  State Flush(std::deque<Parcel>& outbox) const;
  // A message that is longer, or has more than a few descriptors, counts as a close.
  State Receive(size_t most_bytes, Message& message) const;

 private:
  Descriptor descriptor_;
};

}  // namespace libpager
