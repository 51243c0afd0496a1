#include "tools/pagerd/server.h"

#include <algorithm>
#include <thread>

#include "libpager/base/error.h"
#include "libpager/os/linux/service.h"
#include "libpager/os/process.h"
#include "libpager/share/client.h"
#include "tools/pagerd/commands.h"

namespace libpager {
namespace {

using namespace std::chrono_literals;
using namespace share;

constexpr size_t kMostConnections = 1000;
constexpr size_t kDescriptorsPerConnection = 6;  // It takes three, and shared frames may take half.
constexpr size_t kMostQueued = 1 << 18;
constexpr int kMessagesPerTurn = 16;  // So that one peer cannot keep the others waiting.
constexpr auto kTimeToSpeak = 5s;
// A process closes its socket before the driver has taken its memory back.
constexpr auto kTimeToEnd = 500ms;
// A daemon that was killed holds its path until the kernel has closed all its descriptors.
constexpr auto kTimeToLetGo = 3s;

// The poller's tokens. A connection has twice its number for its socket, and one more for its
// client's process.
constexpr uint64_t kStop = 0;
constexpr uint64_t kListener = 1;
uint64_t SocketToken(const Connection& connection) { return 2 * connection.number; }

bool Answers(const std::string& path, Clock::time_point deadline) try {
  const Socket socket = Socket::Connect(path);
  socket.Send(BytesOf(Command{}));
  return !AwaitMessage(socket, deadline - Clock::now()).empty();
} catch (const Error& error) {
  return error.status() == PAGER_ERROR_UNSUPPORTED;  // A refusal is an answer too.
}

Listener Listen(const std::string& path, std::optional<uint32_t> group) {
  for (const auto deadline = Clock::now() + kTimeToLetGo;; std::this_thread::sleep_for(5ms)) {
    try {
      return {path, group};
    } catch (const Error& error) {
      if (error.status() != PAGER_ERROR_BUSY || Clock::now() >= deadline || Answers(path, deadline))
        throw;
    }
  }
}

void Refuse(Connection& connection, std::string_view reason) {
  connection.outbox.clear();
  connection.Send({WithText(Kind::kRefusal, reason)});
  connection.is_answered = true;
}

void Answer(Connection& connection, std::string_view text) {
  constexpr size_t kPart = kLongestMessage - sizeof(Header);
  for (size_t offset = 0; offset < text.size(); offset += kPart) {
    connection.Send({WithText(Kind::kAnswer, text.substr(offset, kPart))});
  }
  connection.is_answered = true;
}

}  // namespace

Server::Server(const std::string& path, const DaemonOptions& options, Log& log)
    : options_(options),
      log_(log),
      descriptor_limit_(RaiseDescriptorLimit()),
      listener_(Listen(path, options.group)),
      registry_(descriptor_limit_ / 2) {}

void Server::Run(const Descriptor& stop) {
  poller_.Add(stop.get(), kStop);
  poller_.Add(listener_.descriptor(), kListener);
  for (;;) {
    while (!deadlines_.empty() && deadlines_.begin()->first <= Clock::now())
      Drop(connections_.at(deadlines_.begin()->second));
    std::optional<Clock::time_point> next = division_.DivideIfDue();
    for (const uint64_t number : std::exchange(senders_, {})) Flush(connections_.at(number));
    if (!deadlines_.empty())
      next = std::min(next.value_or(Clock::time_point::max()), deadlines_.begin()->first);

    for (const uint64_t token :
         poller_.Wait(next ? std::optional<Seconds>(*next - Clock::now()) : std::nullopt)) {
      if (token == kStop) return;
      if (token == kListener) {
        Accept();
      } else if (const auto found = connections_.find(token / 2); found != connections_.end()) {
        token % 2 == 0 ? Serve(found->second) : Drop(found->second);
      }
    }
  }
}

bool Server::MayConnect(const Peer& peer) const {
  return peer.user == CurrentUser() ||
         (options_.group && std::ranges::count(peer.groups, *options_.group) > 0);
}

void Server::Accept() {
  Connection arrival{.number = ++accepted_, .senders = senders_, .socket = listener_.Accept()};
  if (!arrival.socket) return;
  arrival.peer = arrival.socket.peer();
  const auto turn_away = [&](std::string_view reason) {
    arrival.socket.Send(WithText(Kind::kRefusal, reason));
  };
  if (!MayConnect(arrival.peer))
    return turn_away(Format("user {} may not connect", arrival.peer.user));
  if (connections_.size() >=
      std::min(kMostConnections, descriptor_limit_ / kDescriptorsPerConnection))
    return turn_away("it has too many connections");
  try {
    poller_.Add(arrival.socket.descriptor(), SocketToken(arrival));
  } catch (const Error& error) {
    return turn_away(error.what());
  }
  SetDeadline(connections_.emplace(accepted_, std::move(arrival)).first->second,
              Clock::now() + kTimeToSpeak);
}

void Server::Serve(Connection& connection) {
  if (connection.is_full) senders_.insert(connection.number);  // It may have room now.
  Socket::Message message;
  for (int count = 0; count < kMessagesPerTurn; ++count) {
    const Socket::State state = connection.socket.Receive(kLongestMessage, message);
    if (state == Socket::State::kLater) return;
    division_.NoteChange();
    try {
      if (state == Socket::State::kClosed) return Close(connection);
      if (connection.is_answered || !Handle(connection, message)) {
        log_.Info(
            Format("dropping process {}, which sent a malformed message", connection.peer.pid));
        return Close(connection);
      }
    } catch (const Error& error) {
      return Refuse(connection, error.what());
    }
  }
}

bool Server::Handle(Connection& connection, Socket::Message& message) {
  if (connection.client != nullptr) {
    if (const std::optional<Note> note = Read<Note>(message.bytes))
      return registry_.Hear(connection, *note, std::move(message.descriptors));
    const std::optional<Need> need = Read<Need>(message.bytes);
    if (need) division_.Hear(connection, *need);
    return need.has_value();
  }
  if (const std::optional<Header> header = ReadHeader(message.bytes);
      header && header->version != kVersion) {
    log_.Warn(Format("process {} speaks version {} of the protocol, and pagerd version {}",
                     connection.peer.pid, header->version, kVersion));
    Refuse(connection, "the versions differ");
  } else if (const std::optional<Hello> hello = Read<Hello>(message.bytes)) {
    division_.Enrol(connection, *hello, std::move(message.descriptors));
    SetDeadline(connection, {});
    // Its children may keep its socket open, so the end of the process counts too.
    if (const Descriptor& process = connection.client->process)
      poller_.Add(process.get(), SocketToken(connection) + 1);
    log_.Info(Format("{} (process {}) has joined on {}", connection.client->name,
                     connection.peer.pid, connection.client->device));
  } else if (const std::optional<Command> command = Read<Command>(message.bytes)) {
    division_.Divide();  // So that the answer is of the present.
    Answer(connection, Execute(*command, connection.peer, division_, connections_));
    division_.NoteChange();
  } else {
    return false;
  }
  return true;
}

void Server::Flush(Connection& connection) {
  if (!connection.socket) return;
  const Socket::State state = connection.socket.Flush(connection.outbox);
  const bool is_over = state == Socket::State::kLater
                           ? connection.outbox.size() > kMostQueued
                           : state == Socket::State::kClosed || connection.is_answered;
  if (is_over) return Close(connection);
  const bool is_full = state == Socket::State::kLater;
  if (std::exchange(connection.is_full, is_full) != is_full)
    poller_.Change(connection.socket.descriptor(), SocketToken(connection), is_full);
}

void Server::Close(Connection& connection) {
  poller_.Remove(connection.socket.descriptor());
  connection.socket = {};
  connection.outbox.clear();
  const Enrolment* client = connection.client.get();
  const bool may_hold =
      client != nullptr && client->process && client->own_bytes() + client->shared_bytes > 0;
  SetDeadline(connection, Clock::now() + (may_hold ? kTimeToEnd : 0ms));
}

void Server::SetDeadline(Connection& connection, std::optional<Clock::time_point> deadline) {
  if (connection.deadline) deadlines_.erase({*connection.deadline, connection.number});
  connection.deadline = deadline;
  if (deadline) deadlines_.emplace(*deadline, connection.number);
}

void Server::Drop(Connection& connection) {
  poller_.Remove(connection.socket.descriptor());
  if (connection.client != nullptr) {
    log_.Info(Format("{} has left", connection.client->name));
    poller_.Remove(connection.client->process.get());
    registry_.Forget(connection);
    division_.NoteChange();
  }
  SetDeadline(connection, {});
  senders_.erase(connection.number);
  connections_.erase(uint64_t{connection.number});
}

}  // namespace libpager
