#pragma once

#include <map>

#include "libpager/os/clock.h"
#include "tools/pagerd/frame_registry.h"

namespace libpager {

struct DaemonOptions {
  std::string budget;                // Of each device. Empty for all of it.
  std::vector<std::string> devices;  // UUIDs, or "host". Empty for every one.
  std::optional<uint32_t> group;
  Rules rules;
};

// The daemon's clients and their pools. It believes a client only where a lie could gain no more
// than taking memory without asking would.
class Division {
 public:
  struct Device {
    Bytes total;
    share::Pool pool;
    Bytes promised = 0;  // What the last division gave or is to give, and what has come since.
    Bytes free = 0;      // When the pool last followed that.
    Clock::time_point followed{};
  };

  Division(const DaemonOptions& options, Connections& connections, FrameRegistry& registry)
      : options_(options), connections_(connections), registry_(registry) {}

  const std::map<std::string, Device>& devices() const { return devices_; }
  const FrameRegistry& registry() const { return registry_; }
  std::vector<Enrolment*> ClientsOf(const std::string& device) const;

  // Throws, with the reason to give, if it is refused.
  void Enrol(Connection& connection, const share::Hello& hello,
             std::vector<Descriptor> descriptors);
  void Hear(Connection& connection, const share::Need& need);

  // Calls for a new division.
  void NoteChange() { due_ = Clock::now(); }
  // Divides, if that is called for and the last division is long enough ago. Returns when to call
  // it again if nothing happens.
  std::optional<Clock::time_point> DivideIfDue();
  // Divides each device anew, and queues the grants that have changed.
  void Divide();

 private:
  Clock::duration Pause() const;
  void FollowFreeMemory(const std::string& name, const share::Need& need);
  bool GrantWorkingSet(Enrolment& client);
  void QueueGrant(Connection& connection);

  const DaemonOptions& options_;
  Connections& connections_;
  FrameRegistry& registry_;
  std::map<std::string, Device> devices_;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point divided_{};
  std::optional<Clock::time_point> due_;
  uint64_t moments_ = 0;
};

}  // namespace libpager
