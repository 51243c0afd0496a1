#pragma once

#include <list>
#include <map>

#include "tools/pagerd/commons.h"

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
  };

  Division(const DaemonOptions& options, std::list<Connection>& connections, Commons& commons)
      : options_(options), connections_(connections), commons_(commons) {}

  const std::map<std::string, Device>& devices() const { return devices_; }
  const Commons& commons() const { return commons_; }
  std::vector<Enrolment*> ClientsOf(const std::string& device) const;

  // Throws, with the reason to give, if it is refused.
  void Enrol(Connection& connection, const share::Hello& hello,
             std::vector<Descriptor> descriptors);
  void Hear(Enrolment& client, const share::Need& need);

  // Divides each device anew, and queues the grants that have changed. Returns when to do so again
  // if nothing happens.
  std::optional<Clock::time_point> Divide();

 private:
  void QueueGrant(Connection& connection);

  const DaemonOptions& options_;
  std::list<Connection>& connections_;
  Commons& commons_;
  std::map<std::string, Device> devices_;
  const Clock::time_point started_ = Clock::now();
  uint64_t moments_ = 0;
};

}  // namespace libpager
