#include "tools/pagerd/commands.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "libpager/base/error.h"
#include "libpager/os/linux/service.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

using Json = nlohmann::ordered_json;
using share::Command;

Json DescribeModels(const share::Slot& slot) {
  Json models = Json::array();
  for (const auto& model :
       std::span(slot.models).first(std::min<size_t>(slot.model_count, slot.models.size()))) {
    models.push_back({{"name", Printable(model.ReadName())},
                      {"model_bytes", model.model_bytes.load()},
                      {"budget_bytes", model.budget_bytes.load()},
                      {"device_bytes", model.device_bytes.load()},
                      {"resident_bytes", model.resident_bytes.load()},
                      {"streamed_bytes_per_step", model.streamed_bytes_per_step.load()},
                      {"uploaded_bytes", model.uploaded_bytes.load()},
                      {"host_waits", model.host_waits.load()}});
  }
  return models;
}

Json DescribeClient(const Connection& connection) {
  const Enrolment& client = *connection.client;
  const share::Account& account = client.account;
  const share::Slot& slot = *client.slot;
  return {{"name", client.name},
          {"pid", connection.peer.pid},
          {"uid", connection.peer.user},
          {"device", client.device},
          {"state", account.is_stuck  ? "stuck"
                    : account.is_busy ? "busy"
                                      : "idle"},
          {"priority", account.priority},
          {"limit_bytes", account.limit < share::kUnlimited ? Json(account.limit) : Json()},
          {"minimum_bytes", account.guaranteed},
          {"floor_bytes", account.working_set},
          {"budget_bytes", account.granted + account.paid},
          {"charged_bytes", account.charged + account.paid},
          {"device_bytes", slot.device_bytes.load() + account.paid},
          {"shared_bytes", client.shared_bytes},
          {"spilled_bytes", slot.spilled_bytes.load()},
          {"uploaded_bytes", slot.uploaded_bytes.load()},
          {"link_bytes_per_second", slot.link_bytes_per_second.load()},
          {"host_waits", slot.host_waits.load()},
          {"stalled_seconds", static_cast<double>(slot.stalled_microseconds) / 1e6},
          {"models", DescribeModels(slot)}};
}

Json DescribeDevices(const Division& division) {
  Json devices = Json::array();
  for (const auto& [name, device] : division.devices()) {
    const Bytes shared = division.registry().BytesOn(name);
    Bytes charged = shared;
    Bytes held = shared;
    for (const Enrolment* client : division.ClientsOf(name)) {
      charged += client->account.charged;
      held += client->own_bytes();
    }
    devices.push_back({{"name", name},
                       {"total_bytes", device.total},
                       {"pool_bytes", device.pool.bytes()},
                       {"charged_bytes", charged},
                       {"device_bytes", held},
                       {"shared_bytes", shared}});
  }
  return devices;
}

// Every pager of that program. Others' programs count only if the asker has none of that name.
std::vector<Connection*> Select(const std::string& word, const Peer& asker,
                                Connections& connections) {
  std::vector<Connection*> own;
  std::vector<Connection*> others;
  for (auto& [number, connection] : connections) {
    if (connection.client != nullptr &&
        (connection.client->name == word || std::to_string(connection.peer.pid) == word))
      (connection.peer.user == asker.user ? own : others).push_back(&connection);
  }
  if (!own.empty()) return own;
  if (others.empty()) Fail(PAGER_ERROR_NOT_FOUND, "no client has the name or pid '{}'", word);
  if (asker.user != CurrentUser())
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is another user's", word);
  return others;
}

share::Account Changed(const Enrolment& client, const Command& command, Bytes device_total) {
  share::Account account = client.account;
  if (command.has_priority != 0) {
    const int32_t highest = client.terms.priority.value_or(INT32_MAX);
    if (command.priority > highest || !std::in_range<int32_t>(command.priority)) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "the operator allows '{}' a priority of at most {}",
           client.name, highest);
    }
    account.priority = static_cast<int32_t>(command.priority);
  }
  if (const std::string limit = command.limit.text(); !limit.empty()) {
    account.limit =
        limit == "none"
            ? client.terms.limit
            : std::min(ParseBudget(limit, device_total, /*may_be_zero=*/true), share::kUnlimited);
    if (account.limit > client.terms.limit) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "the operator limits '{}' to {}", client.name,
           FormatSize(client.terms.limit));
    }
  }
  return account;
}

}  // namespace

std::string Execute(const Command& command, const Peer& asker, const Division& division,
                    Connections& connections) {
  Json answer{{"clients", Json::array()}};
  std::vector<Connection*> chosen;
  if (command.verb == Command::Verb::kStatus) {
    answer["devices"] = DescribeDevices(division);
    for (auto& [number, connection] : connections) {
      if (connection.client != nullptr) chosen.push_back(&connection);
    }
  } else {
    chosen = Select(Printable(command.client.text()), asker, connections);
  }
  if (command.verb == Command::Verb::kSet) {
    std::vector<share::Account> changed;
    changed.reserve(chosen.size());
    for (const Connection* one : chosen)
      changed.push_back(
          Changed(*one->client, command, division.devices().at(one->client->device).total));
    for (size_t next = 0; next < chosen.size(); ++next)
      chosen[next]->client->account = changed[next];
  } else if (command.verb == Command::Verb::kRelease) {
    for (const Connection* one : chosen) ++one->client->releases;
  } else if (command.verb != Command::Verb::kStatus) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "that is no command");
  }
  for (const Connection* one : chosen) answer["clients"].push_back(DescribeClient(*one));
  return answer.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace libpager
