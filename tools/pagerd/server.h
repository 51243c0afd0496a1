#pragma once

#include "libpager/base/log.h"
#include "libpager/os/clock.h"
#include "libpager/os/linux/listener.h"
#include "libpager/os/linux/poller.h"
#include "tools/pagerd/division.h"

namespace libpager {

// One thread that waits for whatever comes next, and never for one peer. Its work for a message
// does not grow with the number of connections.
class Server {
 public:
  // Throws PAGER_ERROR_BUSY if another daemon has the path. One that is ending is waited for.
  Server(const std::string& path, const DaemonOptions& options, Log& log);

  // Until `stop` is readable.
  void Run(const Descriptor& stop);

 private:
  void Accept();
  bool MayConnect(const Peer& peer) const;
  void Serve(Connection& connection);
  // False if the message has no place here.
  bool Handle(Connection& connection, Socket::Message& message);
  void Flush(Connection& connection);
  void Close(Connection& connection);
  void SetDeadline(Connection& connection, std::optional<Clock::time_point> deadline);
  void Drop(Connection& connection);

  const DaemonOptions& options_;
  Log& log_;
  const size_t descriptor_limit_;
  Listener listener_;
  Poller poller_;
  Connections connections_;
  uint64_t accepted_ = 0;
  Senders senders_;
  std::set<std::pair<Clock::time_point, uint64_t>> deadlines_;  // With the connection's number.
  FrameRegistry registry_;
  Division division_{options_, connections_, registry_};
};

}  // namespace libpager
