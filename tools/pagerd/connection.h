#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "libpager/os/clock.h"
#include "libpager/os/socket.h"
#include "libpager/share/arbiter.h"
#include "libpager/share/slot.h"
#include "tools/pagerd/rules.h"

namespace libpager {

inline constexpr std::chrono::milliseconds kTimeToGiveWay{300};

// A program that has said hello.
struct Enrolment {
  explicit Enrolment(const Descriptor& memory) : slot(memory) {}

  // By its own word, which counts only up to what it may hold.
  Bytes own_bytes() const { return std::min<Bytes>(slot->device_bytes, account.charged); }

  const share::MappedSlot slot;
  Descriptor process;
  std::string name;
  std::string device;
  Terms terms{};
  share::Account account;
  Bytes shared_bytes = 0;  // Of the frames that it holds in the registry.

  uint64_t latest_need = 0;
  uint64_t answered_need = 0;  // The latest that a division has taken in.
  uint64_t releases = 0;
  share::Grant sent;
  std::optional<Clock::time_point> owing_since;
};

// The connections that have something to send.
using Senders = std::set<uint64_t>;

struct Connection {
  void Send(Parcel parcel) {
    outbox.push_back(std::move(parcel));
    senders.insert(number);
  }

  uint64_t number;  // Never reused.
  Senders& senders;
  Socket socket;  // None once it has closed.
  Peer peer;
  std::deque<Parcel> outbox;
  bool is_full = false;      // Its socket has no room for the outbox.
  bool is_answered = false;  // It closes once the outbox is empty.
  // When it is dropped: a stranger that says nothing, or a client that has closed with memory.
  std::optional<Clock::time_point> deadline;
  std::unique_ptr<Enrolment> client;
};

using Connections = std::map<uint64_t, Connection>;  // By number.

}  // namespace libpager
