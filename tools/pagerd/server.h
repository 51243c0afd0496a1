#pragma once

#include "libpager/base/log.h"
#include "tools/pagerd/division.h"

namespace libpager {

// One thread that waits for whatever comes next, and never for one peer.
class Server {
 public:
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

  const DaemonOptions& options_;
  Log& log_;
  const size_t descriptor_limit_;
  Listener listener_;
  std::list<Connection> connections_;
  Commons commons_;
  Division division_{options_, connections_, commons_};
};

}  // namespace libpager
