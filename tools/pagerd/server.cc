#include "tools/pagerd/server.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/process.h"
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

void Refuse(Connection& connection, std::string_view reason) {
  connection.outbox = {{WithText(Kind::kRefusal, reason)}};
  connection.is_answered = true;
}

void Answer(Connection& connection, std::string_view text) {
  constexpr size_t kPart = kLongestMessage - sizeof(Header);
  for (size_t offset = 0; offset < text.size(); offset += kPart) {
    connection.outbox.push_back({WithText(Kind::kAnswer, text.substr(offset, kPart))});
  }
  connection.is_answered = true;
}

}  // namespace

Server::Server(const std::string& path, const DaemonOptions& options, Log& log)
    : options_(options),
      log_(log),
      descriptor_limit_(RaiseDescriptorLimit()),
      listener_(path, options.group),
      commons_(descriptor_limit_ / 2) {}

void Server::Run(const Descriptor& stop) {
  for (;;) {
    std::optional<Clock::time_point> next = division_.Divide();
    std::vector<Watch> watches{{stop.get()}, {listener_.descriptor()}};
    for (Connection& connection : connections_) {
      Flush(connection);
      if (connection.deadline)
        next = std::min(next.value_or(*connection.deadline), *connection.deadline);
      watches.push_back({connection.socket.descriptor(), !connection.outbox.empty()});
      watches.push_back({connection.client != nullptr ? connection.client->process.get() : -1});
    }
    WaitForAny(watches, next ? std::optional<Seconds>(*next - Clock::now()) : std::nullopt);
    if (watches[0].ready) return;

    auto watch = watches.begin() + 2;
    for (auto connection = connections_.begin(); connection != connections_.end(); watch += 2) {
      if (watch[0].ready) Serve(*connection);
      // Its children may keep its socket open, so the end of the process counts too.
      const bool is_over =
          watch[1].ready || (connection->deadline && Clock::now() >= *connection->deadline);
      if (is_over && connection->client != nullptr)
        log_.Info(Format("{} has left", connection->client->name));
      if (is_over) commons_.Forget(*connection);
      connection = is_over ? connections_.erase(connection) : std::next(connection);
    }
    if (watches[1].ready) Accept();
  }
}

bool Server::MayConnect(const Peer& peer) const {
  return peer.user == CurrentUser() ||
         (options_.group && std::ranges::count(peer.groups, *options_.group) > 0);
}

void Server::Accept() {
  Connection connection{.socket = listener_.Accept(), .deadline = Clock::now() + kTimeToSpeak};
  if (!connection.socket) return;
  connection.peer = connection.socket.peer();
  if (!MayConnect(connection.peer)) {
    Refuse(connection, Format("user {} may not connect", connection.peer.user));
  } else if (connections_.size() >=
             std::min(kMostConnections, descriptor_limit_ / kDescriptorsPerConnection)) {
    Refuse(connection, "it has too many connections");
  }
  connection.is_answered ? Flush(connection) : connections_.push_back(std::move(connection));
}

void Server::Serve(Connection& connection) {
  Socket::Message message;
  for (int count = 0; count < kMessagesPerTurn; ++count) {
    const Socket::State state = connection.socket.Receive(kLongestMessage, message);
    if (state == Socket::State::kLater) return;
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
      return commons_.Hear(connection, *note, std::move(message.descriptors));
    const std::optional<Need> need = Read<Need>(message.bytes);
    if (need) division_.Hear(*connection.client, *need);
    return need.has_value();
  }
  if (const std::optional<Header> header = ReadHeader(message.bytes);
      header && header->version != kVersion) {
    log_.Warn(Format("process {} speaks version {} of the protocol, and pagerd version {}",
                     connection.peer.pid, header->version, kVersion));
    Refuse(connection, "the versions differ");
  } else if (const std::optional<Hello> hello = Read<Hello>(message.bytes)) {
    division_.Enrol(connection, *hello, std::move(message.descriptors));
    connection.deadline.reset();
    log_.Info(Format("{} (process {}) has joined on {}", connection.client->name,
                     connection.peer.pid, connection.client->device));
  } else if (const std::optional<Command> command = Read<Command>(message.bytes)) {
    Answer(connection, Execute(*command, connection.peer, division_, connections_));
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
  if (is_over) Close(connection);
}

void Server::Close(Connection& connection) {
  connection.socket = {};
  connection.outbox.clear();
  const Enrolment* client = connection.client.get();
  const bool may_hold =
      client != nullptr && client->process && client->own_bytes() + client->shared_bytes > 0;
  connection.deadline = Clock::now() + (may_hold ? kTimeToEnd : 0ms);
}

}  // namespace libpager
